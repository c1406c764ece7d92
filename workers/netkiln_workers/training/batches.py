"""The order in which steps see the data, which is resident on the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array

# A network's input, and the targets.
Batch = tuple[Tensor, Tensor]


class Feed(Protocol):
    """Every training batch has one shape, as a CUDA graph needs."""

    size: int
    """Samples in a batch."""

    def __len__(self) -> int: ...

    def shuffle(self, epoch: int) -> None:
        """In place, for a captured step to see. It depends on seed and epoch alone, so a resumed run agrees."""

    def load(self, index: int) -> None:
        """Does on the host what has to be done before the epoch's step `index`."""

    def take(self, index: Tensor) -> Batch:
        """`index` is on the device, so that it advances under replay."""


class Batches(Feed, Protocol):
    validation_size: int

    def validation(self) -> Iterator[Batch]: ...


def _by_group(codes: Array, seed: int) -> Array:
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    return shuffled[np.argsort(codes[shuffled], kind="stable")]


def split_rows(codes: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows. Each class gives up its share, rounded down, so none leaves training."""
    by_class, counts = _by_group(codes, seed), np.bincount(codes)
    rank = np.arange(len(codes)) - np.repeat(counts.cumsum() - counts, counts)
    held_out = rank < np.repeat((counts * fraction).astype(int), counts)
    return np.sort(by_class[~held_out]), np.sort(by_class[held_out])


@dataclass(eq=False)
class RowBatches:
    """An epoch's last batch is topped up with its first rows."""

    fetch: Callable[[Tensor], Batch]
    split: tuple[Array, Array]
    """The rows for training and for validation."""
    spec: TrainingSpec
    device: torch.device
    strata: Array | None = None
    """Each row's group, which folds keep in proportion."""
    augment: Callable[[Tensor], Tensor] = lambda inputs: inputs
    lengths: Array | None = None
    """With these, rows of like length share a batch."""
    emphasis: Array | None = None
    """With this, each training row is drawn in proportion to its entry."""

    def __post_init__(self) -> None:
        assert self.spec.batch_size
        ranks = self.spec.devices or 1
        self.training, self._validation = self.split[0], torch.from_numpy(self.split[1]).to(self.device)
        self.size, self.validation_size = (
            min(self.spec.batch_size, -(-len(self.training) // ranks) * ranks),
            len(self._validation),
        )
        self.rows = torch.empty(-(-len(self.training) // self.size), self.size, dtype=torch.int64, device=self.device)

    def __len__(self) -> int:
        return len(self.rows)

    def reseeded(self, seed: int) -> "RowBatches":
        return replace(self, spec=self.spec.but(seed=seed))

    def fold(self, number: int, folds: int) -> "RowBatches":
        """All rows are dealt out in turn, group by group, and this fold's are held out."""
        assert self.strata is not None
        dealt = _by_group(self.strata, self.spec.seed)
        held = np.arange(len(dealt)) % folds == number
        return replace(self, split=(np.sort(dealt[~held]), np.sort(dealt[held])))

    def order(self, epoch: int, steps: int, size: int) -> Tensor:
        chance = np.random.default_rng([self.spec.seed, epoch])
        if self.emphasis is None:
            rows = np.resize(chance.permutation(self.training), steps * size)
        else:  # At even strides along the running total, so that no row is left out by chance.
            marks = (np.arange(steps * size) + chance.random()) * (self.emphasis.sum() / (steps * size))
            rows = chance.permutation(self.training.take(self.emphasis.cumsum().searchsorted(marks), mode="clip"))
        if self.lengths is not None:  # Only roughly, or each row would always meet the same others.
            rows = rows[np.argsort(self.lengths[rows] * chance.uniform(1, 1.3, len(rows)))]
            rows = chance.permutation(rows.reshape(steps, size))
        return torch.from_numpy(rows.reshape(steps, size))

    def shuffle(self, epoch: int) -> None:
        self.rows.copy_(self.order(epoch, *self.rows.shape))

    def load(self, index: int) -> None:
        pass

    def take(self, index: Tensor) -> Batch:
        return self.of_rows(self.rows.index_select(0, index)[0])

    def of_rows(self, rows: Tensor) -> Batch:
        inputs, targets = self.fetch(rows)
        return self.augment(inputs), targets

    def in_order(self) -> Iterator[Batch]:
        """The training rows, as steps see them."""
        return map(self.of_rows, torch.from_numpy(self.training).to(self.device).split(max(self.size, 64)))

    def validation(self) -> Iterator[Batch]:
        return map(self.fetch, self._validation.split(max(self.size, 64) * (1 + 3 * (self.device.type == "cuda"))))


def resident(inputs: Array, targets: Array, device: torch.device) -> Callable[[Tensor], Batch]:
    """Puts rows on the device, and gives the function that fetches some."""
    held = [torch.from_numpy(array).to(device) for array in (inputs, targets)]
    return lambda rows: (held[0].index_select(0, rows), held[1].index_select(0, rows))
