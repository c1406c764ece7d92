"""Recurrent networks: the stack, and what each task puts around it. Sequences are [steps, rows, features] inside."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.parts import ending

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


class LanguageModel(nn.Module):
    def __init__(self, spec: Rnn, tokens: int) -> None:
        super().__init__()
        assert spec.embedding
        self.embedding = nn.Embedding(tokens, spec.embedding, padding_idx=0)
        self.stack = Stack(spec, spec.embedding)
        width = self.stack.width
        self.scores = nn.Sequential(nn.LayerNorm(width), nn.Dropout(spec.dropout or 0), nn.Linear(width, tokens))

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, state = self.stack.resume(self.embedding(tokens), state)
        return self.scores(outputs), state


class TextReader(nn.Module):
    """Pools the stack's outputs over each text."""

    def __init__(self, spec: Rnn, tokens: int, outputs: int) -> None:
        super().__init__()
        assert spec.embedding
        self.embedding = nn.Embedding(tokens, spec.embedding, padding_idx=0)
        self.embedding.weight.data *= 0.1  # A rare token's vector barely moves, so it should start near nothing.
        self.stack = Stack(spec, spec.embedding)
        self.drop_tokens, self.drop_features = (
            nn.Dropout1d((spec.dropout or 0) / 2),
            nn.Dropout((spec.dropout or 0) / 2),
        )
        self.scores = ending(2 * self.stack.width, outputs, spec.dropout or 0)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.transpose(0, 1)
        places = torch.arange(tokens.shape[0], device=tokens.device)[:, None]
        lengths = ((tokens > 0) * places).amax(0) + 1  # An empty text is one token of padding.
        vectors = self.embedding(tokens)
        outputs = self.stack(self.drop_features(self.drop_tokens(vectors)) if self.training else vectors, lengths)
        inside = (places < lengths)[..., None]
        mean = (outputs * inside).sum(0) / lengths[:, None]
        return self.scores(torch.cat([outputs.masked_fill(~inside, -1).amax(0), mean], dim=1))  # type: ignore[no-any-return]


class Forecaster(nn.Module):
    """Takes [rows, window, values and then calendar] in float64, with NaN for gaps, and gives [rows, horizon, targets].

    Each window is scaled by its own mean and spread, so no later data is used, and a series may have any level.
    """

    def __init__(
        self, spec: Rnn, shape: tuple[int, int], values: int, horizon: int, levels: Tensor, lone: bool
    ) -> None:
        """`levels` is each target's mean and spread in the training rows, and `lone` says that they are one series'."""
        super().__init__()
        (window, width), self.values, self.targets, self.horizon = shape, values, levels.shape[1], horizon
        self.levels = nn.Buffer(levels)
        self.stack = Stack(spec, width + values + self.targets)
        self.scores = ending(self.stack.width, horizon * self.targets, spec.dropout or 0)
        # Most of a forecast is linear in the past values, which a recurrent network is slow to learn.
        self.linear = nn.Linear(window, horizon)
        # The pull back to what is usual for the season, which only a lone series has one level for.
        self.pull = nn.Linear(self.targets + width - values, horizon * self.targets)
        self.pull_scale = nn.Buffer(levels[1] * lone)
        for weights in (*self.linear.parameters(), *self.pull.parameters(), *self.scores.parameters()):
            nn.init.zeros_(weights)

    def forward(self, history: Tensor) -> Tensor:
        values, calendar = history[..., : self.values], history[..., self.values :]
        known = ~values.float().isnan()
        count = known.double().sum(1, keepdim=True).clamp(min=1)
        mean = torch.where(known, values, 0).sum(1, keepdim=True) / count
        centred = torch.where(known, values - mean, 0)
        spread = ((centred * centred).sum(1, keepdim=True) / count).sqrt()
        scaled = (centred / (spread + 1e-9 * mean.abs() + 1e-30)).float()
        mean, spread, past = mean[..., : self.targets], spread[..., : self.targets], scaled[..., : self.targets]
        level = ((mean - self.levels[0]) / self.levels[1]).float().clamp(-2, 2).expand_as(past)
        steps = torch.cat([scaled, known.float(), level, calendar.float()], dim=2).transpose(0, 1)
        ahead = self.scores(self.stack(steps)[-1]).view(-1, self.horizon, self.targets)
        ahead = ahead + self.linear(past.transpose(1, 2)).transpose(1, 2)
        pull = self.pull(torch.cat([level[:, -1], calendar[:, -1].float()], dim=1)).view(-1, self.horizon, self.targets)
        return mean + spread * ahead.double() + self.pull_scale * pull.double()  # type: ignore[no-any-return]
