"""Networks for sequences of words, sound or pictures: an encoder, and then a decoder that writes text or a classifier.

The encoder begins with a front end for its medium: `TokenFrontEnd`, `AudioFrontEnd` or `ImageFrontEnd`. Each of
those returns features of [rows, steps, width], and each row's number of steps before its padding.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from netkiln.specs import Cnn, Rnn
from netkiln_core.runtime.stepping import PADDING_BIAS
from netkiln_core.sizing.layouts import Shape, sized_layers
from netkiln_workers.networks.cnn import feature_layers
from netkiln_workers.networks.parts import Dropout, LastHidden, Readout, output_layers
from netkiln_workers.networks.rnn import RecurrentLayers, state_shape


def _lengths(is_present: Tensor) -> Tensor:
    """Each row's length up to its last present step, from [rows, steps]. An empty row counts as one step of padding."""
    positions = torch.arange(is_present.shape[1], device=is_present.device)
    return (is_present * positions).amax(1) + 1


def _length_mask(lengths: Tensor, steps: int) -> Tensor:
    """[rows, steps, 1], which is false for padding."""
    return (torch.arange(steps, device=lengths.device) < lengths[:, None])[..., None]


class TokenFrontEnd(nn.Module):
    """The front end for [rows, steps] tokens, padded with 0."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(tokens, width, padding_idx=0)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self.embedding(tokens), _lengths(tokens > 0)


class AudioFrontEnd(nn.Module):
    """The front end for spectrograms of [rows, frames, bands]. Their values are above 0, and padding is 0.

    It has three convolutions, each of which halves the number of frames.
    """

    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList(
            nn.Conv1d(inputs, width, kernel_size=5, stride=2, padding=2) for inputs in (bands, width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.layers)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        lengths = _lengths(frames[..., 0] > 0)
        steps = 4 * frames - 2  # Roughly centred and of unit scale.
        if self.training:
            steps = _augment_spectrograms(steps)
        for convolution, norm in zip(self.layers, self.norms, strict=True):
            steps = steps * _length_mask(lengths, steps.shape[1])  # So that a row's padding does not affect it.
            steps = convolution(steps.transpose(1, 2)).transpose(1, 2)
            steps = norm(steps).relu()
            lengths = (lengths + 1) // 2
        return steps, lengths


def _augment_spectrograms(frames: Tensor) -> Tensor:
    """Gives each row a random spectral tilt and gain, as another microphone would, and masks a few adjacent bands."""
    tilt, gain, mask_centre = torch.rand(3, len(frames), 1, 1, device=frames.device) - 0.5
    band_positions = torch.linspace(-0.5, 0.5, frames.shape[2], device=frames.device)
    # The mask's centre may lie outside the bands, so that some rows lose none.
    is_kept = (band_positions - 1.5 * mask_centre).abs() > 0.06
    augmented: Tensor = (frames + tilt * band_positions + gain / 2) * is_kept
    return augmented


class ImageFrontEnd(nn.Module):
    """The front end for [rows, frames, channels, height, width]. Pixels run from 1 to 256, and padding is 0.

    A CNN reads each frame. A video's steps are its frames, and an image's are the columns of its last feature map.
    """

    def __init__(self, network: Cnn, shape: Shape, width: int, is_video: bool) -> None:
        super().__init__()
        self.width = width
        self.is_video = is_video
        self.maps = nn.Sequential(*feature_layers(network, shape))
        channels, map_height, map_width = sized_layers(network, shape)[-1].output_shape
        features = channels * map_height * map_width + channels if is_video else channels * map_height
        # `joint` projects a step's features to `width`.
        self.joint = nn.Sequential(nn.Linear(features, width), nn.LayerNorm(width), nn.ReLU())

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.maps((frames.flatten(0, 1) - 1) / 128)
        if self.is_video:
            # Beside the whole map goes each channel's maximum, which says what is in a frame wherever it is.
            features = torch.cat([maps.flatten(1), 3 * maps.amax((2, 3))], dim=1)
            steps = self.joint(features).view(frames.shape[0], frames.shape[1], self.width)
            return steps, _lengths(frames[:, :, 0, 0, 0] > 0)
        columns = maps.flatten(1, 2).transpose(1, 2)
        steps = self.joint(columns)
        return steps, _lengths(torch.ones_like(steps[..., 0]) > 0)


class Encoder(nn.Module):
    """A front end and one bidirectional layer. It returns the memory to attend to, as [rows, steps, hidden + 1].

    The memory's last channel is an additive attention mask: 0 for a real step and `PADDING_BIAS` for padding.
    """

    def __init__(self, front: TokenFrontEnd | AudioFrontEnd | ImageFrontEnd, spec: Rnn) -> None:
        super().__init__()
        assert spec.hidden
        self.front = front
        self.dropout = Dropout(spec.dropout or 0)
        self.hidden: nn.Module = LastHidden()
        self.stack = RecurrentLayers(spec.replace(hidden=spec.hidden // 2, layers=1, bidirectional=True), front.width)
        self.shortcut = nn.Linear(front.width, spec.hidden)
        self.norm = nn.LayerNorm(spec.hidden)

    def forward(self, source: Tensor) -> Tensor:
        steps, lengths = self.front(source)
        steps = self.dropout(steps)
        recurrent = self.stack(steps.transpose(0, 1), lengths).transpose(0, 1)
        memory = self.norm(recurrent + 0.3 * self.shortcut(steps)).float()
        mask = _length_mask(lengths, memory.shape[1]).float()
        if not self.training:
            self.hidden((memory * mask).sum(1) / lengths[:, None])  # Marks the mean step as the row's embedding.
        return torch.cat([memory * mask, (1 - mask) * PADDING_BIAS], dim=2)


class Decoder(nn.Module):
    """Recurrent layers, each followed by dot-product attention to the encoder's memory.

    What a layer attended to goes to the layer above, and not into its own next step. So a higher layer knows where the
    lower one has looked so far, and training still needs no Python loop over the steps.
    """

    def __init__(self, spec: Rnn, tokens: int) -> None:
        """`tokens` is the size of the vocabulary."""
        super().__init__()
        assert spec.hidden and spec.layers and spec.embedding
        hidden = spec.hidden
        one_layer = spec.replace(layers=1, bidirectional=False)
        input_widths = [spec.embedding] + [hidden] * (spec.layers - 1)
        self.state_shape = state_shape(spec)
        self.attention_scale = 3 / math.sqrt(hidden)
        self.embedding = nn.Embedding(tokens, spec.embedding)
        self.stacks = nn.ModuleList(RecurrentLayers(one_layer, width) for width in input_widths)
        self.queries = nn.ModuleList(nn.Linear(hidden, hidden) for _ in self.stacks)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in self.stacks)
        self.dropout = Dropout(spec.dropout or 0)
        # `mix` is a residual feed-forward layer before the output layer, `scores`.
        self.mix = nn.Linear(hidden, hidden)
        self.scores = Readout(hidden, tokens)

    def forward(self, tokens: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Reads [steps, rows] tokens from `state`. Returns [steps, rows, vocabulary] logits, and the next state."""
        steps = self.embedding(tokens)
        keys = memory[..., :-1]  # They are the values too.
        attention_mask = memory[..., -1][:, None]
        vectors_per_layer = self.state_shape[0] // len(self.stacks)
        next_states = []
        for number, (stack, query, norm) in enumerate(zip(self.stacks, self.queries, self.norms, strict=True)):
            assert isinstance(stack, RecurrentLayers)
            layer_state = state[number * vectors_per_layer : (number + 1) * vectors_per_layer]
            outputs, next_state = stack.resume(self.dropout(steps), layer_state)
            next_states.append(next_state)

            similarities = query(outputs.transpose(0, 1)) @ keys.transpose(1, 2)  # [rows, steps, memory's steps]
            attention = (similarities * self.attention_scale + attention_mask).softmax(dim=2)
            combined = 2 * outputs + (attention @ keys).transpose(0, 1)
            if number > 0:  # A residual connection. The first layer's input has another width.
                combined = combined + steps
            steps = norm(combined)
        logits = self.scores(self.dropout(self.mix(steps).relu() + steps))
        return logits, torch.cat(next_states)


class TeacherForcedInputs(NamedTuple):
    """The inputs for teacher forcing: what the encoder reads, and the true tokens before each step."""

    source: Tensor
    tokens: Tensor

    def chunk(self, count: int, axis: int) -> list["TeacherForcedInputs"]:
        """Splits the rows as `Tensor.chunk` does, for data-parallel training."""
        parts = zip(self.source.chunk(count, axis), self.tokens.chunk(count, axis), strict=True)
        return [TeacherForcedInputs(source, tokens) for source, tokens in parts]


class Transducer(nn.Module):
    """The encoder and the decoder as they train together. They are exported apart."""

    def __init__(self, encoder: Encoder, decoder: Decoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder

    def forward(self, given: TeacherForcedInputs) -> Tensor:
        """Returns logits of [rows, steps, vocabulary]."""
        vectors, _, hidden = self.decoder.state_shape
        state = torch.zeros(vectors, len(given.tokens), hidden, device=given.tokens.device)
        logits: Tensor = self.decoder(given.tokens.T, state, self.encoder(given.source))[0]
        return logits.transpose(0, 1)


class Recogniser(nn.Module):
    """Classifies a whole sequence, from the maximum and the mean of the encoder's memory."""

    def __init__(self, encoder: Encoder, spec: Rnn, outputs: int) -> None:
        super().__init__()
        assert spec.hidden
        encoder.hidden = nn.Identity()  # The embedding is the pooled features below, and not the encoder's own.
        self.encoder = encoder
        self.scores = output_layers(2 * spec.hidden, outputs, spec.dropout or 0)

    def forward(self, source: Tensor) -> Tensor:
        memory = self.encoder(source)
        steps, padding_bias = memory[..., :-1], memory[..., -1:]
        maximum = (steps + padding_bias).amax(1)
        mean = steps.sum(1) / (padding_bias == 0).sum(1)
        logits: Tensor = self.scores(torch.cat([maximum, mean], dim=1))
        return logits
