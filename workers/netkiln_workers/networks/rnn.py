"""The recurrent layers that several networks share. Sequences are [steps, rows, features]."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn

_LAYER_TYPES: dict[str, type[nn.RNN | nn.GRU | nn.LSTM]] = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


def state_shape(spec: Rnn) -> tuple[int, int, int]:
    """The state of one row, as [vectors, 1, hidden]: each layer's hidden state and, in an LSTM, then its cell state."""
    assert spec.hidden and spec.layers
    vectors_per_layer = 2 if spec.kind == "lstm" else 1
    return spec.layers * vectors_per_layer, 1, spec.hidden


class RecurrentLayers(nn.Module):
    """Recurrent layers, one on top of another, with `width` output features.

    Each layer and direction is a module of its own. That lets a backward layer start at each row's own last step, so
    that padding changes nothing. PyTorch's way is packed sequences, which work in neither CUDA graphs nor the exporter.
    """

    def __init__(self, spec: Rnn, inputs: int) -> None:
        super().__init__()
        assert spec.hidden and spec.layers
        self.width = 2 * spec.hidden if spec.bidirectional else spec.hidden
        self.is_lstm = spec.kind == "lstm"
        self.state_shape = state_shape(spec)
        input_widths = [inputs] + [self.width] * (spec.layers - 1)
        # `ahead` holds the forward layers, and `back` the backward ones, if there are any.
        self.ahead = nn.ModuleList(_recurrent_layer(spec, width) for width in input_widths)
        self.back = nn.ModuleList(_recurrent_layer(spec, width) for width in input_widths if spec.bidirectional)
        self.dropout = nn.Dropout(spec.dropout or 0)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Reads whole sequences, from a state of zeros. `lengths` are the rows' numbers of steps before any padding."""
        if self.back:
            reversal = _reversal_index(steps, lengths)
        for number, layer in enumerate(self.ahead):
            if number > 0:
                steps = self.dropout(steps)
            outputs, _ = layer(steps)
            if self.back:
                backward, _ = self.back[number](steps.gather(0, reversal.expand_as(steps)))
                outputs = torch.cat([outputs, backward.gather(0, reversal.expand_as(backward))], dim=2)
            steps = outputs
        return steps

    def resume(self, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Reads forward from `state`. Returns the outputs, and the state after the last step."""
        vectors = state.split(1)
        next_vectors: list[Tensor] = []
        for number, layer in enumerate(self.ahead):
            if number > 0:
                steps = self.dropout(steps)
            if self.is_lstm:
                steps, (hidden, cell) = layer(steps, (vectors[2 * number], vectors[2 * number + 1]))
                next_vectors += [hidden, cell]
            else:
                steps, hidden = layer(steps, vectors[number])
                next_vectors.append(hidden)
        return steps, torch.cat(next_vectors).float()


def _reversal_index(steps: Tensor, lengths: Tensor | None) -> Tensor:
    """The index with which `gather` reverses each row's steps, and leaves its padding at the end."""
    positions = torch.arange(steps.shape[0], device=steps.device)[:, None]
    last = positions[-1:] if lengths is None else lengths - 1
    return torch.where(positions <= last, last - positions, positions)[..., None]


def _recurrent_layer(spec: Rnn, inputs: int) -> nn.Module:
    assert spec.hidden
    layer = _LAYER_TYPES[spec.kind](inputs, spec.hidden)
    if spec.kind == "lstm":
        # Chrono initialisation of a quarter of the units. They start out keeping their cell state for up to 64 steps,
        # so that a gradient reaches that far back.
        gate_biases = layer.get_parameter("bias_ih_l0").data.view(4, -1)
        input_bias, forget_bias = gate_biases[:2, : spec.hidden // 4]
        forget_bias += torch.empty_like(forget_bias).uniform_(1, 64).log()
        input_bias -= forget_bias
    return layer
