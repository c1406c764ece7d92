"""Training on rows that stay on disk. Steps see the same batches as they would with the rows on the device."""

import math
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln_workers.training.batches import Batch, RowBatches

BATCHES_AHEAD = 4


class RowFile:
    """Read and not mapped, so that rows which have been used do not count as this process's memory."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: str) -> None:
        self._file, self.shape, self.dtype = path.open("rb", buffering=0), shape, np.dtype(dtype)
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        self.nbytes = len(self) * self._row_bytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for row, target in zip(rows.tolist(), found, strict=True):
            os.preadv(self._file.fileno(), [target.data], row * self._row_bytes)
        return found

    def whole(self) -> Array:
        return np.fromfile(self._file, self.dtype).reshape(self.shape)


Rows = Array | RowFile


class Streamed:
    """Fetches as `resident` does, from the host's memory or its disk."""

    def __init__(self, inputs: Rows, targets: Array, device: torch.device) -> None:
        self._inputs, self._targets, self._device = inputs, targets, device

    def read(self, rows: Array) -> list[Tensor]:
        found = [torch.from_numpy(one[rows]) for one in (self._inputs, self._targets)]
        return [one.pin_memory() for one in found] if self._device.type == "cuda" else found

    def __call__(self, rows: Tensor) -> Batch:
        inputs, targets = (one.to(self._device) for one in self.read(rows.cpu().numpy()))
        return inputs, targets


class Prefetched:
    """A thread reads ahead, and `load` puts each batch in the buffers that a captured step reads."""

    def __init__(self, feed: Any, batches: RowBatches, members: int) -> None:
        assert isinstance(batches.fetch, Streamed)
        self._feed, self._source, self._augment, self._members = feed, batches.fetch, batches.augment, members
        self.size, self._buffers = feed.size, batches.fetch(torch.zeros(feed.size, dtype=torch.int64))
        self._reader, self._ahead = ThreadPoolExecutor(1), deque[Future[list[Tensor]]]()

    def __len__(self) -> int:
        return len(self._feed)

    def shuffle(self, epoch: int) -> None:
        self._feed.shuffle(epoch)
        self._order = self._feed.rows.flatten(1).cpu().numpy()
        self._ahead.clear()

    def load(self, index: int) -> tuple[int, ...]:
        for rows in self._order[index + len(self._ahead) : index + BATCHES_AHEAD]:
            self._ahead.append(self._reader.submit(self._source.read, rows))
        for buffer, read in zip(self._buffers, self._ahead.popleft().result(), strict=True):
            buffer.copy_(read, non_blocking=True)
        return ()

    def take(self, index: Tensor) -> Batch:
        inputs = self._augment(self._buffers[0])
        return inputs.unflatten(0, (self._members, -1)) if self._members > 1 else inputs, self._buffers[1]
