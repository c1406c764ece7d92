"""Batches of a running text, for truncated backpropagation through time."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln_workers.networks.language_model import LanguageModel
from netkiln_workers.training.batches import Batch

VALIDATION_PASSAGE_TOKENS = 1000


class TextLanes:
    """Each row of a batch reads on through its own stretch of the text, so that its state can carry over."""

    def __init__(self, training: Array, validation: Array, spec: TrainingSpec, device: torch.device) -> None:
        assert spec.batch_size and spec.window
        self._tokens, self._validation = (torch.from_numpy(one).to(device) for one in (training, validation))
        self._seed, self._window = spec.seed, spec.window
        self.size, self.validation_size = spec.batch_size * spec.window, max(0, len(validation) - 1)
        starts = torch.arange(spec.batch_size, device=device) * len(training) // spec.batch_size
        self._places = starts + torch.arange(spec.window + 1, device=device)[:, None]
        self._offset = torch.zeros(1, dtype=torch.int64, device=device)

    def __len__(self) -> int:
        return -(-len(self._tokens) // self.size)

    def shuffle(self, epoch: int) -> None:
        self._offset.fill_(int(np.random.default_rng([self._seed, epoch]).integers(len(self._tokens))))

    def load(self, index: int) -> tuple[int, ...]:
        return ()

    def take(self, index: Tensor) -> Batch:
        tokens = self._tokens[(self._places + (self._offset + index * self._window)) % len(self._tokens)]
        return tokens[:-1], tokens[1:]

    def validation(self) -> Iterator[Batch]:
        lanes = -(-self.validation_size // VALIDATION_PASSAGE_TOKENS)
        used = self.validation_size // lanes * lanes
        inputs, targets = (self._validation[shift : used + shift].view(lanes, -1).T for shift in (0, 1))
        return zip(inputs.split(8, dim=1), targets.split(8, dim=1), strict=True)


class StatefulTraining(nn.Module):
    """In training, each step starts from the last one's state. The gradient stops there."""

    from_data = True

    def __init__(self, model: LanguageModel, lanes: int) -> None:
        super().__init__()
        self.model = model
        self.state = nn.Buffer(torch.zeros(model.stack.state_shape).repeat(1, lanes, 1))

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.training:
            return self.model(tokens, torch.zeros_like(self.state[:, :1]).repeat(1, tokens.shape[1], 1))[0]  # type: ignore[no-any-return]
        scores, state = self.model(tokens, self.state.clone())
        self.state.copy_(state.detach())
        return scores  # type: ignore[no-any-return]
