"""The values of one column, in pieces, so that a column of any length can be counted and sampled exactly."""

import os
from collections.abc import Iterator
from math import ceil
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netkiln_core.formats.tables.table import Cells, cells

_MAX_HASHES = 4_000_000  # At 8 bytes each, so many are in memory at once.
_MAX_SAMPLED_CHARACTERS = 2000
_SCHEMA = pa.schema([("cells", pa.large_string())])


class ColumnValues:
    """The cells of a column that are not missing. Its pieces are Arrow arrays, which a subclass may keep elsewhere."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, piece: Cells) -> None:
        if len(piece):
            self._pieces.append(self._store(piece))
            self._count += len(piece)

    def _store(self, piece: Cells) -> Any:
        return piece

    def _load(self, stored: Any) -> Cells:
        return stored

    def distinct_by_piece(self) -> Iterator[Cells]:
        """A value is listed once for each piece that has it."""
        return (pc.unique(self._load(stored)) for stored in self._pieces)

    def count_distinct(self) -> int:
        """Several pieces are compared by 64-bit hashes, a share of them at a time. Two values all but never collide."""
        if len(self._pieces) < 2:
            return sum(map(len, self.distinct_by_piece()))
        shares = ceil(self._count / _MAX_HASHES)
        distinct_count = 0
        for share in range(shares):
            all_hashes = (_hashes(distinct) for distinct in self.distinct_by_piece())
            hashes = np.concatenate([hashes[hashes % shares == share] for hashes in all_hashes])
            hashes.sort()
            repeats = np.count_nonzero(hashes[1:] == hashes[:-1])
            distinct_count += len(hashes) - int(repeats)
        return distinct_count

    def first_distinct(self, most: int) -> Cells:
        """In the order of their first rows."""
        found = cells([])
        for distinct in self.distinct_by_piece():
            found = pc.unique(pa.concat_arrays([found, _shortened(distinct[:most])]))[:most]
            if len(found) == most:
                break
        return found

    def sample(self, least: int) -> Cells:
        """Evenly spaced cells: at least `least` if there are so many, and fewer than twice that."""
        step = max(1, self._count // least)
        taken = [cells([])]
        start = 0
        for piece in map(self._load, self._pieces):
            taken.append(_shortened(piece.take(np.arange(-start % step, len(piece), step))))
            start += len(piece)
        return pa.concat_arrays(taken)


def _hashes(values: Cells) -> Any:
    return np.fromiter(map(hash, values.to_numpy(zero_copy_only=False)), np.int64, len(values))


def _shortened(values: Cells) -> Cells:
    """Long texts lose their middle, so that a sample of a column of documents is small too."""
    is_long = pc.greater(pc.utf8_length(values), _MAX_SAMPLED_CHARACTERS)
    if not pc.any(is_long).as_py():
        return values
    kept = _MAX_SAMPLED_CHARACTERS // 2
    return pc.if_else(is_long, pc.utf8_replace_slice(values, kept, -kept, ""), values)


class SpilledColumnValues(ColumnValues):
    """Keeps its pieces, compressed, in a temporary file that all the columns of a table share."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__()
        self._file = file

    def _store(self, piece: Cells) -> tuple[int, int, int]:
        message = pa.record_batch([piece], schema=_SCHEMA).serialize()
        offset = self._file.seek(0, os.SEEK_END)
        return offset, self._file.write(pa.compress(message, "zstd")), len(message)

    def _load(self, stored: tuple[int, int, int]) -> Cells:
        offset, stored_bytes, message_bytes = stored
        self._file.seek(offset)
        message = pa.decompress(self._file.read(stored_bytes), message_bytes, "zstd")
        return pa.ipc.read_record_batch(message, _SCHEMA).column(0)
