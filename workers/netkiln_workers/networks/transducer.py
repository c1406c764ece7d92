"""An encoder chosen by the medium, and after it either a decoder with attention that writes text, or a classifier."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from netkiln.specs import Cnn, Rnn
from netkiln_core.runtime.stepping import PADDING
from netkiln_core.sizing.layouts import Shape, laid_out
from netkiln_workers.networks.cnn import maps
from netkiln_workers.networks.parts import Dropout, LastHidden, Readout, ending
from netkiln_workers.networks.rnn import Stack, state_shape


def _lengths(present: Tensor) -> Tensor:
    """From [rows, steps]. An empty row is one step of padding."""
    return (present * torch.arange(present.shape[1], device=present.device)).amax(1) + 1


def _inside(lengths: Tensor, steps: int) -> Tensor:
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


class Words(nn.Module):
    """Like each front, it gives [rows, steps, width] and the rows' lengths."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.embedding, self.width = nn.Embedding(tokens, width, padding_idx=0), width

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.embedding(tokens), _lengths(tokens > 0)


class Sound(nn.Module):
    """Three convolutions, each of which halves the frames. Padding is cleared after each, so it changes nothing."""

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList(nn.Conv1d(inputs, width, 5, 2, 2) for inputs in (bands, width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.layers)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        lengths, steps = _lengths(frames[..., 0] > 0), 4 * frames - 2
        if self.training:  # Another microphone, and a few bands lost.
            tilt, level, gap = torch.rand(3, len(frames), 1, 1, device=frames.device) - 0.5
            band = torch.linspace(-0.5, 0.5, frames.shape[2], device=frames.device)
            steps = (steps + tilt * band + level / 2) * ((band - 1.5 * gap).abs() > 0.06)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            steps = layer((steps * _inside(lengths, steps.shape[1])[..., None]).transpose(1, 2)).transpose(1, 2)
            steps, lengths = norm(steps).relu(), (lengths + 1) // 2
        return steps, lengths


class Pictures(nn.Module):
    """The CNN on each frame. A video's steps are its frames, and an image's are the columns of its last map."""

    def __init__(self, network: Cnn, shape: Shape, width: int, is_video: bool) -> None:
        super().__init__()
        channels, height, columns = laid_out(network, shape)[-1].outputs
        self.maps, self.width, self.is_video = nn.Sequential(*maps(network, shape)), width, is_video
        # In a video, what is seen should not depend on where it is, so the strongest of each channel is added.
        features = channels * (height * columns + 1) if is_video else channels * height
        self.joint = nn.Sequential(nn.Linear(features, width), nn.LayerNorm(width), nn.ReLU())

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        seen = self.maps((frames.flatten(0, 1) - 1) / 128)
        if self.is_video:
            steps = torch.cat([seen.flatten(1), 3 * seen.amax((2, 3))], dim=1)
            return self.joint(steps).view(frames.shape[0], frames.shape[1], self.width), _lengths(
                frames[:, :, 0, 0, 0] > 0
            )
        steps = self.joint(seen.flatten(1, 2).transpose(1, 2))
        return steps, _lengths(torch.ones_like(steps[..., 0]) > 0)


class Encoder(nn.Module):
    """Gives the memory, [rows, steps, hidden + 1]. Its last channel is 0, or far below that for padding."""

    def __init__(self, front: Words | Sound | Pictures, spec: Rnn) -> None:
        super().__init__()
        assert spec.hidden
        self.front, self.dropout, self.hidden = front, Dropout(spec.dropout or 0), LastHidden()
        self.stack = Stack(spec.but(hidden=spec.hidden // 2, layers=1, bidirectional=True), front.width)
        self.shortcut, self.norm = nn.Linear(front.width, spec.hidden), nn.LayerNorm(spec.hidden)

    def forward(self, source: Tensor) -> Tensor:
        steps, lengths = self.front(source)
        steps = self.dropout(steps)
        memory = self.norm(
            self.stack(steps.transpose(0, 1), lengths).transpose(0, 1) + 0.3 * self.shortcut(steps)
        ).float()
        inside = _inside(lengths, memory.shape[1])[..., None].float()
        if not self.training:
            self.hidden((memory * inside).sum(1) / lengths[:, None])
        return torch.cat([memory * inside, (1 - inside) * PADDING], dim=2)


class Decoder(nn.Module):
    """Each layer attends to the memory, so a higher one knows where the lower looked before. Training then needs no
    loop over the steps."""

    def __init__(self, spec: Rnn, tokens: int) -> None:
        super().__init__()
        assert spec.hidden and spec.layers and spec.embedding
        one, hidden = spec.but(layers=1, bidirectional=False), spec.hidden
        self.state_shape, self.embedding = state_shape(spec), nn.Embedding(tokens, spec.embedding)
        self.stacks = nn.ModuleList(Stack(one, width) for width in (spec.embedding, *[hidden] * (spec.layers - 1)))
        self.queries = nn.ModuleList(nn.Linear(hidden, hidden) for _ in self.stacks)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in self.stacks)
        self.dropout, self.mix, self.scores = (
            Dropout(spec.dropout or 0),
            nn.Linear(hidden, hidden),
            Readout(hidden, tokens),
        )

    def forward(self, tokens: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """`tokens` are [steps, rows]."""
        steps, states = self.embedding(tokens), []
        keys, padding = memory[..., :-1], memory[..., -1][:, None]
        for number, (stack, query, norm) in enumerate(zip(self.stacks, self.queries, self.norms, strict=True)):
            slots = self.state_shape[0] // len(self.stacks)
            outputs, after = stack.resume(self.dropout(steps), state[number * slots : (number + 1) * slots])  # type: ignore[operator]
            weights = (
                query(outputs.transpose(0, 1)) @ keys.transpose(1, 2) * (3 / math.sqrt(self.state_shape[2])) + padding
            ).softmax(dim=2)
            steps = norm(2 * outputs + (weights @ keys).transpose(0, 1) + (steps if number else 0))
            states.append(after)
        return self.scores(self.dropout(self.mix(steps).relu() + steps)), torch.cat(states)


class Given(NamedTuple):
    """In training, the decoder is shown the right tokens so far."""

    source: Tensor
    tokens: Tensor

    def chunk(self, count: int, axis: int) -> list["Given"]:
        return list(map(Given, self.source.chunk(count), self.tokens.chunk(count)))


class Transducer(nn.Module):
    def __init__(self, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, given: Given) -> Tensor:
        """[rows, steps, tokens]"""
        slots, _, hidden = self.decoder.state_shape
        state = torch.zeros(slots, len(given.tokens), hidden, device=given.tokens.device)
        return self.decoder(given.tokens.T, state, self.encoder(given.source))[0].transpose(0, 1)  # type: ignore[no-any-return]


class Recogniser(nn.Module):
    def __init__(self, encoder: Encoder, spec: Rnn, outputs: int) -> None:
        super().__init__()
        encoder.hidden = nn.Identity()  # type: ignore[assignment]
        self.encoder, self.scores = encoder, ending(2 * (spec.hidden or 0), outputs, spec.dropout or 0)

    def forward(self, source: Tensor) -> Tensor:
        memory = self.encoder(source)
        keys, padding = memory[..., :-1], memory[..., -1:]
        return self.scores(torch.cat([(keys + padding).amax(1), keys.sum(1) / (padding == 0).sum(1)], dim=1))  # type: ignore[no-any-return]
