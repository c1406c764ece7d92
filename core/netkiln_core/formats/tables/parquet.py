"""Tables from Parquet files. Their columns keep their types."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.archives import check_size
from netkiln_core.formats.tables.limits import TableLimit
from netkiln_core.formats.tables.table import Table, check_column_count, unique_names, whole

_BLOCK_BYTES = 4 << 20
_MAX_BLOCK_ROWS = 65_536
_cached_unique_names = lru_cache(4)(unique_names)  # Every batch of a file has the same names.


class ParquetTable:
    """A Parquet file, which is measured against `limit` before any part of it is decoded."""

    def __init__(self, file: BinaryIO, name: str, limit: TableLimit) -> None:
        from pyarrow import parquet

        from netkiln_core.formats.tables.parquet_sizes import ParquetSizes

        self._name = name
        self._limit = limit
        self._file_bytes = file.seek(0, os.SEEK_END)
        with self._as_bad_table():
            self._file = parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            metadata = self._file.metadata
            check_column_count(name, metadata.num_columns)
            self._sizes = ParquetSizes(file, metadata)
        self.group_rows: list[int] = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    def check_whole(self, max_bytes: int) -> None:
        """Refuses a file that is too large to be read whole. `max_bytes` is the limit for any data set."""
        name, groups = self._name, range(len(self.group_rows))
        allowed_bytes = max(self._limit.size_bytes, self._limit.parquet_expansion * self._file_bytes)
        limit = self._limit._replace(size_bytes=allowed_bytes)
        limit.check_rows(name, sum(self.group_rows))
        limit.check_cells(name, sum(chunk.cells for group in groups for chunk in self._sizes.stated(group)))
        limit.check_size(name, sum(chunk.size_bytes for group in groups for chunk in self._sizes.stated(group)))
        size_bytes = 0
        with self._as_bad_table():
            for group in groups:
                for chunk in self._sizes.measured(group, enough_bytes=allowed_bytes):
                    size_bytes += chunk.size_bytes
                    limit.check_size(name, size_bytes)
        check_size(size_bytes, max_bytes)

    def read(self, max_bytes: int) -> Table:
        self.check_whole(max_bytes)
        with self._as_bad_table():
            return _from_arrow(self._file.read(use_threads=False), self._name)

    def without_rows(self) -> Table:
        return _from_arrow(self._file.schema_arrow.empty_table(), self._name)

    def row_bytes(self, group: int) -> float:
        """What a row of a row group decodes to, where its rows are largest."""
        with self._as_bad_table():
            row_bytes = sum(chunk.row_bytes for chunk in self._sizes.measured(group))
        self._limit.check_size(f"A row of {self._name}", int(row_bytes))
        return row_bytes

    def blocks(self, group: int, block_rows: int) -> Iterator[Table]:
        with self._as_bad_table():
            for batch in self._file.iter_batches(block_rows, [group], use_threads=False):
                yield _from_arrow(batch, self._name)

    def all_blocks(self) -> Iterator[Table]:
        for group in range(len(self.group_rows)):
            yield from self.blocks(
                group, int(np.clip(_BLOCK_BYTES / max(self.row_bytes(group), 1), 1, _MAX_BLOCK_ROWS))
            )

    @contextmanager
    def _as_bad_table(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            is_machine_fault = isinstance(error, MemoryError) or getattr(error, "errno", None)
            if is_machine_fault:
                raise
            raise InvalidInput("BAD_TABLE", f"{self._name} cannot be read as Parquet: {error}") from None


def _from_arrow(table: Any, name: str) -> Table:
    """From an Arrow table or record batch."""
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        for column in map(whole, table.columns)
    ]
    return Table(name, _cached_unique_names(tuple(table.schema.names)), columns)
