"""The order in which steps see the data, which is resident on the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln_core.runtime.vocabulary import padded_length

# A network's input, and the targets.
Batch = tuple[Any, Tensor]


class Feed(Protocol):
    """Training batches have few shapes, since each needs a CUDA graph of its own."""

    size: int
    """Samples in a batch."""

    def __len__(self) -> int: ...

    def shuffle(self, epoch: int) -> None:
        """In place, for a captured step to see. It depends on seed and epoch alone, so a resumed run agrees."""

    def load(self, index: int) -> tuple[int, ...]:
        """Does on the host what has to be done before the epoch's step `index`. Returns what its shape depends on."""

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

    fetch: Callable[..., Batch]
    split: tuple[Array, Array]
    """The rows for training and for validation."""
    spec: TrainingSpec
    device: torch.device
    strata: Array | None = None
    """Each row's group, which folds keep in proportion."""
    augment: Callable[[Tensor], Tensor] = lambda inputs: inputs
    lengths: Array | None = None
    """[rows, sequences]. Rows of like lengths then share a batch, and `fetch` is told how far to pad each sequence."""
    emphasis: Array | None = None
    """With this, each training row is drawn in proportion to its entry."""

    def __post_init__(self) -> None:
        assert self.spec.batch_size
        ranks = self.spec.devices or 1
        self.training, self._longest = self.split[0], [] if self.lengths is None else self.lengths.max(axis=0).tolist()
        self._loaded: tuple[int, ...] = ()
        self.size, self.validation_size = (
            min(self.spec.batch_size, -(-len(self.training) // ranks) * ranks),
            len(self.split[1]),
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
        rng = np.random.default_rng([self.spec.seed, epoch])
        if self.emphasis is None:
            rows = np.resize(rng.permutation(self.training), steps * size)
        else:  # At even strides along the running total, so that no row is left out by chance.
            marks = (np.arange(steps * size) + rng.random()) * (self.emphasis.sum() / (steps * size))
            rows = rng.permutation(self.training.take(self.emphasis.cumsum().searchsorted(marks), mode="clip"))
        if self.lengths is not None:  # Only roughly, or each row would always meet the same others.
            rows = rows[
                np.argsort(
                    (self.lengths[rows] / self.lengths.mean(axis=0)).sum(axis=1) * rng.uniform(1, 1.3, len(rows))
                )
            ]
            rows = rng.permutation(rows.reshape(steps, size))
        return torch.from_numpy(rows.reshape(steps, size))

    def shuffle(self, epoch: int) -> None:
        self.rows.copy_(order := self.order(epoch, *self.rows.shape))
        self._on_host = order.numpy()

    def _sizes(self, rows: Array) -> tuple[int, ...]:
        if self.lengths is None:
            return ()
        sizes = self.lengths[rows].max(axis=0).tolist()
        if self.device.type == "cpu":  # Kernels are compiled for each shape there too, but cheaply.
            return tuple(size if size < 32 else -(-size // 8) * 8 for size in sizes)
        return tuple(min(padded_length(size, 8), most) for size, most in zip(sizes, self._longest, strict=True))

    def load(self, index: int) -> tuple[int, ...]:
        self._loaded = self._sizes(self._on_host[index])
        return self._loaded

    def take(self, index: Tensor) -> Batch:
        return self.of_rows(self.rows.index_select(0, index)[0], *self._loaded)

    def of_rows(self, rows: Tensor, *sizes: int) -> Batch:
        inputs, targets = self.fetch(rows, *sizes)
        return self.augment(inputs), targets

    def in_order(self) -> Iterator[Batch]:
        """The training rows, as steps see them."""
        return self._each(self.training, self.of_rows)

    def validation(self) -> Iterator[Batch]:
        return self._each(self.split[1], self.fetch)

    def _each(self, rows: Array, fetch: Callable[..., Batch]) -> Iterator[Batch]:
        step, held = (
            max(self.size, 64) * (4 if self.device.type == "cuda" else 1),
            torch.from_numpy(rows).to(self.device),
        )
        for start in range(0, len(rows), step):
            yield fetch(held[start : start + step], *self._sizes(rows[start : start + step]))


def resident(inputs: Array, targets: Array, device: torch.device) -> Callable[[Tensor], Batch]:
    """Puts rows on the device, and gives the function that fetches some."""
    held = [torch.from_numpy(array).to(device) for array in (inputs, targets)]
    return lambda rows: (held[0].index_select(0, rows), held[1].index_select(0, rows))
