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
# An IDX file starts with two zero bytes, one of these type codes, and the number of axes. The axes' sizes follow.
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def is_idx_start(start: bytes) -> bool:
    if len(start) < 4 or not start.startswith(b"\0\0"):
        return False
    type_code, axes = start[2:4]
    return type_code in _IDX_TYPES and 1 <= axes <= 4


@dataclass(frozen=True)
class StoredArray:
    """An array in a file, whose elements begin at byte `offset`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    column_major: bool
    offset: int
    open: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, name: str, open: Callable[[], IO[bytes]]) -> "StoredArray":
        """Reads the header of the IDX or .npy file that `open` returns."""
        file = open()
        file.seek(0)
        start = file.read(4)
        if is_idx_start(start):
            type_code, axes = start[2:4]
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            return cls(name, shape, np.dtype(_IDX_TYPES[type_code]), column_major=False, offset=file.tell(), open=open)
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
        return cls(name, shape, dtype, column_major, offset=file.tell(), open=open)

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_length(self) -> None:
        """Checks that the file ends where the array does, without loading the array."""
        file = self.open()
        file.seek(self.offset + self.size_bytes - 1)
        tail = file.read(2)  # The array's last byte, and one more if the file is too long.
        if len(tail) != 1:
            raise ValueError(f"it is {'longer' if tail else 'shorter'} than its shape {list(self.shape)} needs")

    def read(self, most_rows: int | None = None) -> Array:
        """Loads the whole array, or only its first `most_rows` rows."""
        if not self.shape:  # A scalar.
            return next(self.blocks(0, 1, 1)).reshape(())
        rows = min(self.shape[0], most_rows) if most_rows else self.shape[0]
        return next(self.blocks(0, rows, step=max(rows, 1)))

    def blocks(self, start: int, stop: int, step: int) -> Iterator[Array]:
        """Yields the rows from `start` to `stop`, `step` at a time. An empty range gives one empty block."""
        block_starts = range(start, max(stop, start + 1), step)
        file = self.open()
        if self.column_major:  # In Fortran order a row is scattered over the file, so all of it has to be read.
            file.seek(self.offset)
            whole = self._read_block(file, self.shape)
            for first in block_starts:
                yield whole[first : min(first + step, stop)]
            return
        row_shape = self.shape[1:]
        row_bytes = math.prod(row_shape) * self.dtype.itemsize
        file.seek(self.offset + start * row_bytes)
        for first in block_starts:
            rows = min(step, stop - first)
            yield self._read_block(file, (rows, *row_shape))

    def _read_block(self, file: IO[bytes], shape: tuple[int, ...]) -> Array:
        """Reads an array from the file's current position, in chunks so that it is never in memory twice."""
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
