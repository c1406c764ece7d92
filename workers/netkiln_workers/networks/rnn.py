"""Recurrent networks: the stack, and what each task puts around it. Sequences are [steps, rows, features] inside."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn

_CELLS: dict[str, type[nn.RNN | nn.GRU | nn.LSTM]] = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


def state_shape(spec: Rnn) -> tuple[int, int, int]:
    """For one stream: each layer's output, followed in an LSTM by its memory."""
    assert spec.hidden and spec.layers
    return spec.layers * (2 if spec.kind == "lstm" else 1), 1, spec.hidden


class Stack(nn.Module):
    """Each layer and direction is a module of its own.

    A backward one then reads each row from its own last step, so that padding changes nothing, without the packed
    sequences that neither a CUDA graph nor the exporter can follow.
    """

    def __init__(self, spec: Rnn, inputs: int) -> None:
        super().__init__()
        assert spec.hidden and spec.layers
        self.width = spec.hidden * (1 + bool(spec.bidirectional))
        self.slots = 2 if spec.kind == "lstm" else 1
        self.state_shape = state_shape(spec)
        widths = [inputs, *[self.width] * (spec.layers - 1)]
        self.ahead = nn.ModuleList(_cell(spec, width) for width in widths)
        self.back = nn.ModuleList(_cell(spec, width) for width in widths if spec.bidirectional)
        self.dropout = nn.Dropout(spec.dropout or 0)

    def forward(self, steps: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.back:
            places = torch.arange(steps.shape[0], device=steps.device)[:, None]
            ends = places[-1:] if lengths is None else lengths - 1
            mirror = torch.where(places <= ends, ends - places, places)[..., None]
        for number, layer in enumerate(self.ahead):
            steps = self.dropout(steps) if number else steps
            outputs = layer(steps)[0]
            if self.back:
                backward = self.back[number](steps.gather(0, mirror.expand_as(steps)))[0]
                outputs = torch.cat([outputs, backward.gather(0, mirror.expand_as(backward))], dim=2)
            steps = outputs
        return steps

    def resume(self, steps: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Goes on from `state`, and gives the next one too."""
        parts = state.split(1)
        after: list[Tensor] = []
        for number, layer in enumerate(self.ahead):
            own = parts[number * self.slots : (number + 1) * self.slots]
            steps, last = layer(self.dropout(steps) if number else steps, own if self.slots > 1 else own[0])
            after += last if self.slots > 1 else [last]
        return steps, torch.cat(after).float()


def _cell(spec: Rnn, inputs: int) -> nn.Module:
    assert spec.hidden
    cell = _CELLS[spec.kind](inputs, spec.hidden)
    if spec.kind == "lstm":
        # A quarter of the units start out keeping their memory for up to 64 steps, so that a gradient reaches that far.
        input_gate, forget_gate = cell.get_parameter("bias_ih_l0").data.view(4, -1)[:2, : spec.hidden // 4]
        forget_gate += torch.empty_like(forget_gate).uniform_(1, 64).log()
        input_gate -= forget_gate
    return cell
