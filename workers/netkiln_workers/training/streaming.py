"""Training on rows that do not fit on the device. Steps see the same batches as they would if the rows did."""

import math
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln_workers.training.batches import Batch, RowBatches
from netkiln_workers.training.stacking import StackedBatches

PREFETCHED_BATCHES = 4


class RowFile:
    """An array in a file, indexed by row numbers.

    It is read and not memory-mapped, since mapped rows would count as this process's memory once they had been used.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self._file = path.open("rb", buffering=0)
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self.nbytes = len(self) * self._row_bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for row, destination in zip(rows.tolist(), values, strict=True):
            os.preadv(self._file.fileno(), [destination.data], row * self._row_bytes)
        return values

    def whole(self) -> Array:
        """Reads all rows into memory."""
        return np.fromfile(self._file, self.dtype).reshape(self.shape)


Rows = Array | RowFile


class Streamed:
    """A `fetch` function for `RowBatches` that reads rows from the host's memory or disk."""

    def __init__(self, inputs: Rows, targets: Array, device: torch.device) -> None:
        self._inputs = inputs
        self._targets = targets
        self._device = device

    def read(self, rows: Array) -> Batch:
        """The rows on the host. For a GPU they are in pinned memory, from which they can be copied asynchronously."""
        inputs = torch.from_numpy(self._inputs[rows])
        targets = torch.from_numpy(self._targets[rows])
        if self._device.type == "cuda":
            return inputs.pin_memory(), targets.pin_memory()
        return inputs, targets

    def __call__(self, rows: Tensor) -> Batch:
        inputs, targets = self.read(rows.cpu().numpy())
        return inputs.to(self._device), targets.to(self._device)


class Prefetched:
    """A `Feed` with the order of `feed`, whose rows a background thread reads ahead from `source`.

    `load` copies each batch into the same buffers on the device, since a captured step reads from fixed addresses.
    """

    def __init__(
        self,
        feed: RowBatches | StackedBatches,
        source: Streamed,
        augment: Callable[[Tensor], Tensor],
        member_count: int,
    ) -> None:
        self._feed = feed
        self._source = source
        self._augment = augment
        self._member_count = member_count
        self.size = feed.size
        # Fetching any batch makes buffers of the right shape and type.
        self._input_buffer, self._target_buffer = source(torch.zeros(feed.size, dtype=torch.int64))
        self._reader = ThreadPoolExecutor(1)
        self._pending: deque[Future[Batch]] = deque()

    def __len__(self) -> int:
        return len(self._feed)

    def shuffle(self, epoch: int) -> None:
        self._feed.shuffle(epoch)
        self._epoch_rows = self._feed.epoch_rows.flatten(1).cpu().numpy()
        self._pending.clear()

    def load(self, index: int) -> tuple[int, ...]:
        first_unrequested = index + len(self._pending)
        for rows in self._epoch_rows[first_unrequested : index + PREFETCHED_BATCHES]:
            self._pending.append(self._reader.submit(self._source.read, rows))
        inputs, targets = self._pending.popleft().result()
        self._input_buffer.copy_(inputs, non_blocking=True)
        self._target_buffer.copy_(targets, non_blocking=True)
        return ()

    def take(self, index: Tensor) -> Batch:
        inputs = self._augment(self._input_buffer)
        if self._member_count > 1:
            inputs = inputs.unflatten(0, (self._member_count, -1))
        return inputs, self._target_buffer
