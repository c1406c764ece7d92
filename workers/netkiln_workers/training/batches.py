"""The data, resident on the device, and the order in which steps see it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array


def split_rows(codes: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows. Each class gives up its share, rounded down, so none leaves training."""
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
    counts = np.bincount(codes)
    rank = np.arange(len(codes)) - np.repeat(counts.cumsum() - counts, counts)
    held_out = rank < np.repeat((counts * fraction).astype(int), counts)
    return np.sort(by_class[~held_out]), np.sort(by_class[held_out])


class Batches:
    """All batches have one size, as a CUDA graph needs: an epoch's last one is topped up with its first rows."""

    def __init__(
        self,
        inputs: Array,
        targets: Array,
        training: Array,
        validation: Array,
        spec: TrainingSpec,
        device: torch.device,
    ) -> None:
        assert spec.batch_size
        self._inputs, self._targets = (torch.from_numpy(array).to(device) for array in (inputs, targets))
        self._training = training
        self._validation = torch.from_numpy(validation).to(device)
        self._seed = spec.seed
        self.validation_targets = targets[validation]
        self.size = min(spec.batch_size, len(training))
        self._order = torch.empty(-(-len(training) // self.size), self.size, dtype=torch.int64, device=device)

    def __len__(self) -> int:
        return len(self._order)

    def shuffle(self, epoch: int) -> None:
        """In place, for a captured step to see. It depends on seed and epoch alone, so a resumed run agrees."""
        rows = np.random.default_rng([self._seed, epoch]).permutation(self._training)
        self._order.copy_(torch.from_numpy(np.resize(rows, self._order.shape)))

    def take(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """`step` is on the device, so that it advances under replay."""
        rows = self._order.index_select(0, step % len(self))[0]
        return self._inputs.index_select(0, rows), self._targets.index_select(0, rows)

    def validation_inputs(self) -> Iterator[Tensor]:
        for rows in self._validation.split(max(self.size, 64)):
            yield self._inputs.index_select(0, rows)
