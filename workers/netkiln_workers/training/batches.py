"""Splits rows into training and validation, and cuts them into batches on the device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln_core.runtime.vocabulary import padded_length

Batch = tuple[Any, Tensor]
"""A network's inputs, and the targets."""


class Feed(Protocol):
    """The source of training batches. They should have few shapes, since each shape needs a CUDA graph of its own."""

    size: int
    """The number of samples in a batch."""

    def __len__(self) -> int:
        """The number of steps in an epoch."""

    def shuffle(self, epoch: int) -> None:
        """Sets the epoch's order, by changing tensors in place so that a captured step sees the change.

        The order depends on the seed and the epoch alone, so a resumed run sees the same batches as an unbroken one.
        """

    def load(self, index: int) -> tuple[int, ...]:
        """Does the host's work for the epoch's step `index`. Returns the sizes that vary between batches, if any."""

    def take(self, index: Tensor) -> Batch:
        """The batch of the step that was last loaded. `index` is on the device, so a replayed graph sees it advance."""


class Batches(Feed, Protocol):
    """Training batches, and validation batches too."""

    validation_size: int

    def validation(self) -> Iterator[Batch]: ...


def _shuffled_within_groups(groups: Array, seed: int) -> Array:
    """All row numbers, sorted by group and in random order within each group."""
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    return shuffled[np.argsort(groups[shuffled], kind="stable")]


def split_rows(codes: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """A split into training and validation rows, stratified by the class numbers in `codes`.

    Each class's number of validation rows is rounded down, so every class keeps a row for training.
    """
    rows = _shuffled_within_groups(codes, seed)
    class_sizes = np.bincount(codes)
    class_starts = class_sizes.cumsum() - class_sizes
    position_in_class = np.arange(len(codes)) - np.repeat(class_starts, class_sizes)
    validation_sizes = (class_sizes * fraction).astype(int)
    is_held_out = position_in_class < np.repeat(validation_sizes, class_sizes)
    return np.sort(rows[~is_held_out]), np.sort(rows[is_held_out])


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


@dataclass(eq=False)
class RowBatches:
    """Batches of a data set's rows. All are of one size: an epoch's last batch is topped up with its first rows."""

    fetch: Callable[..., Batch]
    """Takes a tensor of row numbers and, if there are `lengths`, the length to pad each sequence to."""
    split: tuple[Array, Array]
    """The rows for training, and those for validation."""
    spec: TrainingSpec
    device: torch.device
    strata: Array | None = None
    """Each row's group, for stratified folds."""
    augment: Callable[[Tensor], Tensor] = lambda inputs: inputs
    """Applied to the inputs in training only."""
    lengths: Array | None = None
    """[rows, sequences in a row]. With these, rows of similar lengths share a batch, which saves padding."""
    sampling_weights: Array | None = None
    """With these, each training row is drawn in proportion to its weight, and not once in each epoch."""

    def __post_init__(self) -> None:
        assert self.spec.batch_size
        self.training_rows, self.validation_rows = self.split
        self.validation_size = len(self.validation_rows)
        # A batch must divide evenly among the devices.
        self.size = min(self.spec.batch_size, _round_up(len(self.training_rows), self.spec.devices or 1))
        steps = math.ceil(len(self.training_rows) / self.size)
        self.epoch_rows = torch.empty(steps, self.size, dtype=torch.int64, device=self.device)
        """The row numbers of each step of the current epoch."""
        self._max_lengths = [] if self.lengths is None else self.lengths.max(axis=0).tolist()
        self._loaded_lengths: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.epoch_rows)

    def reseeded(self, seed: int) -> "RowBatches":
        """The same split, with the training rows in another order."""
        return replace(self, spec=self.spec.replace(seed=seed))

    def fold(self, number: int, folds: int) -> "RowBatches":
        """Splits all rows anew for stratified cross-validation, with fold `number` held out."""
        assert self.strata is not None
        rows = _shuffled_within_groups(self.strata, self.spec.seed)
        is_held_out = np.arange(len(rows)) % folds == number
        return replace(self, split=(np.sort(rows[~is_held_out]), np.sort(rows[is_held_out])))

    def order(self, epoch: int, steps: int, size: int) -> Tensor:
        """The row numbers of an epoch, as [steps, size] on the host."""
        rng = np.random.default_rng([self.spec.seed, epoch])
        draws = steps * size
        if self.sampling_weights is None:
            rows = np.resize(rng.permutation(self.training_rows), draws)
        else:
            # Systematic sampling, at even strides along the cumulative weight, so that no row is left out by chance.
            stride = self.sampling_weights.sum() / draws
            points = (np.arange(draws) + rng.random()) * stride
            positions = self.sampling_weights.cumsum().searchsorted(points)
            rows = rng.permutation(self.training_rows.take(positions, mode="clip"))
        if self.lengths is not None:
            # Length bucketing. Without the noise, each row would share its batch with the same others in every epoch.
            relative_lengths = (self.lengths[rows] / self.lengths.mean(axis=0)).sum(axis=1)
            noise = rng.uniform(1, 1.3, len(rows))
            by_length = rows[np.argsort(relative_lengths * noise)]
            rows = rng.permutation(by_length.reshape(steps, size))
        return torch.from_numpy(rows.reshape(steps, size))

    def shuffle(self, epoch: int) -> None:
        order = self.order(epoch, len(self), self.size)
        self.epoch_rows.copy_(order)
        self._epoch_rows_on_host = order.numpy()

    def load(self, index: int) -> tuple[int, ...]:
        self._loaded_lengths = self._padded_lengths(self._epoch_rows_on_host[index])
        return self._loaded_lengths

    def take(self, index: Tensor) -> Batch:
        rows = self.epoch_rows.index_select(0, index)[0]
        return self.fetch_augmented(rows, *self._loaded_lengths)

    def fetch_augmented(self, rows: Tensor, *lengths: int) -> Batch:
        inputs, targets = self.fetch(rows, *lengths)
        return self.augment(inputs), targets

    def unshuffled_training(self) -> Iterator[Batch]:
        """Each training row once and in order, augmented as it is in training."""
        return self._inference_batches(self.training_rows, self.fetch_augmented)

    def validation(self) -> Iterator[Batch]:
        return self._inference_batches(self.validation_rows, self.fetch)

    def _inference_batches(self, rows: Array, fetch: Callable[..., Batch]) -> Iterator[Batch]:
        size = max(self.size, 64)
        if self.device.type == "cuda":
            size *= 4
        rows_on_device = torch.from_numpy(rows).to(self.device)
        for start in range(0, len(rows), size):
            batch = slice(start, start + size)
            yield fetch(rows_on_device[batch], *self._padded_lengths(rows[batch]))

    def _padded_lengths(self, rows: Array) -> tuple[int, ...]:
        """The length to pad each sequence of these rows to. Lengths are rounded up, so that batches have few shapes."""
        if self.lengths is None:
            return ()
        longest = self.lengths[rows].max(axis=0).tolist()
        if self.device.type == "cpu":
            # A CPU also prepares kernels for each new shape, but cheaply, so finer steps pay.
            return tuple(length if length < 32 else _round_up(length, 8) for length in longest)
        return tuple(
            min(padded_length(length, 8), limit) for length, limit in zip(longest, self._max_lengths, strict=True)
        )


def fetch_from_device(inputs: Array, targets: Array, device: torch.device) -> Callable[[Tensor], Batch]:
    """Puts all rows on the device, and returns the function that fetches some of them by number."""
    all_inputs = torch.from_numpy(inputs).to(device)
    all_targets = torch.from_numpy(targets).to(device)

    def fetch(rows: Tensor) -> Batch:
        return all_inputs.index_select(0, rows), all_targets.index_select(0, rows)

    return fetch
