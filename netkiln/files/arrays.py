"""Arrays in IDX and .npy form. Only the header is read until the rows are asked for."""

import math
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.limits import CHUNK_BYTES
from netkiln.protocol.tensors import Array

NPY_START = b"\x93NUMPY"
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_start(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= 4


@dataclass(frozen=True)
class StoredArray:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    column_major: bool
    offset: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, name: str, open: Callable[[], IO[bytes]]) -> "StoredArray":
        file = open()
        file.seek(0)
        if is_idx_start(start := file.read(4)):
            shape = struct.unpack(f">{start[3]}I", file.read(4 * start[3]))
            return cls(name, shape, np.dtype(_IDX_TYPES[start[2]]), False, file.tell(), open)
        file.seek(0)
        npy = np.lib.format
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(file)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
        if dtype.kind not in "biufSU":
            raise InvalidInput(
                "BAD_DATA",
                f"{name} holds {'pickled objects' if dtype.hasobject else dtype}, which netkiln does not load. "
                "Save images as one array of numbers, and text labels with .astype(str).",
            )
        return cls(name, shape, dtype, column_major, file.tell(), open)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_length(self) -> None:
        """Finds a cut-off file without holding its content."""
        file = self.open()
        file.seek(self.offset + self.size_bytes - 1)
        if (found := len(file.read(2))) != 1:
            raise ValueError(f"it is {'longer' if found else 'shorter'} than its shape {list(self.shape)} needs")

    def read(self, most_rows: int | None = None) -> Array:
        rows = self.shape[0] if self.shape else 1
        rows = min(rows, most_rows or rows)
        return next(self.blocks(0, rows, max(rows, 1))).reshape((rows, *self.shape[1:]) if self.shape else ())

    def blocks(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """A file in Fortran's order has to be read whole."""
        file, row_bytes = self.open(), math.prod(self.shape[1:]) * self.dtype.itemsize
        file.seek(self.offset + (0 if self.column_major else start * row_bytes))
        whole = self._next(file, self.shape) if self.column_major else None
        for first in range(start, max(stop, start + 1), step):
            after = min(first + step, stop)
            yield self._next(file, (after - first, *self.shape[1:])) if whole is None else whole[first:after]

    def _next(self, file: IO[bytes], shape: tuple[int, ...]) -> Array:
        content = np.empty(math.prod(shape) * self.dtype.itemsize, np.uint8)
        for start in range(0, len(content), CHUNK_BYTES):
            chunk = content[start : start + CHUNK_BYTES]
            chunk[:] = np.frombuffer(file.read(len(chunk)), np.uint8, len(chunk))
        array = content.view(self.dtype).reshape(shape, order="F" if self.column_major else "C")
        return array.astype(self.dtype.newbyteorder("="), copy=False)


def is_one_hot(array: Array) -> bool:
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return False
    return bool(((array == 0) | (array == 1)).all() and (array.sum(axis=1) == 1).all())
