"""Batches of a running text, for truncated backpropagation through time."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln_workers.networks.language_model import LanguageModel
from netkiln_workers.training.batches import Batch

# Validation reads its text in passages of about this length, side by side.
VALIDATION_PASSAGE_TOKENS = 1000
_VALIDATION_BATCH_PASSAGES = 8


class TextLanes:
    """Each row of a batch is a lane that reads on through its own stretch of the text, so its state can carry over."""

    def __init__(self, training: Array, validation: Array, spec: TrainingSpec, device: torch.device) -> None:
        assert spec.batch_size and spec.window
        self.size = spec.batch_size * spec.window
        self.validation_size = max(0, len(validation) - 1)
        self._tokens = torch.from_numpy(training).to(device)
        self._validation_tokens = torch.from_numpy(validation).to(device)
        self._seed = spec.seed
        self._window = spec.window
        lane_starts = torch.arange(spec.batch_size, device=device) * len(training) // spec.batch_size
        # [window + 1, lanes]: the places of the first step's tokens, and of the one that follows them.
        self._first_places = lane_starts + torch.arange(spec.window + 1, device=device)[:, None]
        self._epoch_offset = torch.zeros(1, dtype=torch.int64, device=device)

    def __len__(self) -> int:
        return math.ceil(len(self._tokens) / self.size)

    def shuffle(self, epoch: int) -> None:
        """The order of the text is kept, and each epoch starts somewhere else in it."""
        self._epoch_offset.fill_(int(np.random.default_rng([self._seed, epoch]).integers(len(self._tokens))))

    def load(self, index: int) -> tuple[int, ...]:
        return ()

    def take(self, index: Tensor) -> Batch:
        places = self._first_places + (self._epoch_offset + index * self._window)
        tokens = self._tokens[places % len(self._tokens)]
        return tokens[:-1], tokens[1:]

    def validation(self) -> Iterator[Batch]:
        passages = math.ceil(self.validation_size / VALIDATION_PASSAGE_TOKENS)
        used = self.validation_size // passages * passages
        inputs = self._validation_tokens[:used].view(passages, -1).T
        targets = self._validation_tokens[1 : used + 1].view(passages, -1).T
        batch = _VALIDATION_BATCH_PASSAGES
        return zip(inputs.split(batch, dim=1), targets.split(batch, dim=1), strict=True)


class StatefulTraining(nn.Module):
    """In training, each step starts from the state in which the last one ended. The gradient stops there."""

    from_data = True

    def __init__(self, model: LanguageModel, lanes: int) -> None:
        super().__init__()
        self.model = model
        self.state = nn.Buffer(torch.zeros(model.stack.state_shape).repeat(1, lanes, 1))

    def forward(self, tokens: Tensor) -> Tensor:
        if self.training:
            scores, state = self.model(tokens, self.state.clone())
            self.state.copy_(state.detach())
        else:
            blank_state = torch.zeros_like(self.state[:, :1]).repeat(1, tokens.shape[1], 1)
            scores, _ = self.model(tokens, blank_state)
        return cast(Tensor, scores)
