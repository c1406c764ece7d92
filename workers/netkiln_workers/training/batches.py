"""The order in which steps see the data, which is resident on the device."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array

# A network's input, and the targets.
Batch = tuple[Tensor, Tensor]


class Batches(Protocol):
    """Every training batch has one shape, as a CUDA graph needs."""

    size: int
    """Samples in a batch."""
    validation_size: int

    def __len__(self) -> int: ...

    def shuffle(self, epoch: int) -> None:
        """In place, for a captured step to see. It depends on seed and epoch alone, so a resumed run agrees."""

    def take(self, step: Tensor) -> Batch:
        """`step` is on the device, so that it advances under replay."""

    def validation(self) -> Iterator[Batch]: ...


def split_rows(codes: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows. Each class gives up its share, rounded down, so none leaves training."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    counts = np.bincount(codes)
    rank = np.arange(len(codes)) - np.repeat(counts.cumsum() - counts, counts)
    held_out = rank < np.repeat((counts * fraction).astype(int), counts)
    return np.sort(by_class[~held_out]), np.sort(by_class[held_out])


class RowBatches:
    """An epoch's last batch is topped up with its first rows."""

    def __init__(
        self,
        fetch: Callable[[Tensor], Batch],
        rows: tuple[Array, Array],
        spec: TrainingSpec,
        device: torch.device,
        augment: Callable[[Tensor], Tensor] = lambda inputs: inputs,
        lengths: Array | None = None,
    ) -> None:
        """`rows` are those for training and for validation. With `lengths`, rows of like length share a batch."""
        assert spec.batch_size
        self._fetch, self._augment, self._lengths, self._seed = fetch, augment, lengths, spec.seed
        self._training, self._validation = rows[0], torch.from_numpy(rows[1]).to(device)
        self.size, self.validation_size = min(spec.batch_size, len(rows[0])), len(rows[1])
        self._order = torch.empty(-(-len(rows[0]) // self.size), self.size, dtype=torch.int64, device=device)

    def __len__(self) -> int:
        return len(self._order)

    def shuffle(self, epoch: int) -> None:
        chance = np.random.default_rng([self._seed, epoch])
        rows = np.resize(chance.permutation(self._training), self._order.numel())
        if self._lengths is not None:  # Only roughly, or each row would always meet the same others.
            rows = rows[np.argsort(self._lengths[rows] * chance.uniform(1, 1.3, len(rows)))]
            rows = chance.permutation(rows.reshape(self._order.shape))
        self._order.copy_(torch.from_numpy(rows.reshape(self._order.shape)))

    def take(self, step: Tensor) -> Batch:
        inputs, targets = self._fetch(self._order.index_select(0, step % len(self))[0])
        return self._augment(inputs), targets

    def validation(self) -> Iterator[Batch]:
        return map(self._fetch, self._validation.split(max(self.size, 64)))


def resident(inputs: Array, targets: Array, device: torch.device) -> Callable[[Tensor], Batch]:
    """Puts rows on the device, and gives the function that fetches some."""
    held = [torch.from_numpy(array).to(device) for array in (inputs, targets)]
    return lambda rows: (held[0].index_select(0, rows), held[1].index_select(0, rows))
