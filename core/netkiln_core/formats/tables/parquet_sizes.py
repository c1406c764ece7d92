"""Measures what a Parquet file decodes to, without decoding it whole.

Its metadata gives the size of each page once uncompressed. But a page stores a repeated value only once, so a million
rows of one long text take a few kilobytes.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

_BYTES_BY_TYPE = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # Other numbers, and the offset of a text, take 8.
_MEASURED_ROWS = 1024
_MAX_STEP_BYTES = 64 << 20


class ChunkSize(NamedTuple):
    """One column of one row group."""

    cells: int
    size_bytes: int
    row_bytes: float
    """The mean size of a row, in the stretch where rows are largest."""


class ParquetSizes:
    def __init__(self, file: BinaryIO, metadata: Any) -> None:
        self._metadata = metadata
        # It leaves repeated texts in their dictionary, where their lengths can be read without copying them.
        self._with_dictionaries = parquet.ParquetReader()
        self._with_dictionaries.open(
            file, metadata=metadata, read_dictionary=range(metadata.num_columns), buffer_size=1 << 16
        )
        self._plain = parquet.ParquetReader()
        self._plain.open(file, metadata=metadata, buffer_size=1 << 16)

    def stated(self, group: int) -> Iterator[ChunkSize]:
        """What the metadata shows of each column, which leaves out the repeats of texts."""
        row_group = self._metadata.row_group(group)
        for column in range(row_group.num_columns):
            chunk = row_group.column(column)
            if chunk.physical_type == "FIXED_LEN_BYTE_ARRAY":
                value_bytes = self._metadata.schema.column(column).length
            else:
                value_bytes = _BYTES_BY_TYPE.get(chunk.physical_type, 8)
            size_bytes = max(chunk.num_values * value_bytes, chunk.total_uncompressed_size)
            yield ChunkSize(chunk.num_values, size_bytes, size_bytes / max(row_group.num_rows, 1))

    def measured(self, group: int, enough_bytes: float = np.inf) -> Iterator[ChunkSize]:
        """The size of each column with its repeats. Measuring a column stops once it passes `enough_bytes`."""
        for column, stated in enumerate(self.stated(group)):
            text_bytes, row_bytes = 0, stated.row_bytes
            for batch in self._repeated_texts(group, column):
                batch_bytes = _text_bytes(batch.column(0))
                text_bytes += batch_bytes
                row_bytes = max(row_bytes, batch_bytes / len(batch))
                if text_bytes > enough_bytes:
                    break
            yield ChunkSize(stated.cells, max(stated.size_bytes, text_bytes), row_bytes)

    def _repeated_texts(self, group: int, column: int) -> Iterator[Any]:
        """Small batches of the rows in which a text may be stored as a reference to another."""
        chunk = self._metadata.row_group(group).column(column)
        if chunk.physical_type != "BYTE_ARRAY":
            return
        where = {"row_groups": [group], "column_indices": [column], "use_threads": False}
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # A text shares its start with the one before it.
            longest_possible = max(chunk.total_uncompressed_size, 1)
            rows = int(np.clip(_MAX_STEP_BYTES // longest_possible, 1, _MEASURED_ROWS))
            yield from self._plain.iter_batches(rows, **where)
        elif chunk.has_dictionary_page:
            earlier_entries = 0
            for batch in self._with_dictionaries.iter_batches(_MEASURED_ROWS, **where):
                yield batch
                entries = sum(len(leaf.dictionary) for leaf in _leaves(batch.column(0)) if _is_dictionary(leaf))
                # A writer whose dictionary is full stores all further texts as they are, which the reader adds to it.
                if 0 < earlier_entries < entries:
                    return
                earlier_entries = entries


def _leaves(array: Any) -> Iterator[Any]:
    """The plain arrays inside lists, maps and structs."""
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _leaves(field)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.values)
    else:
        yield array


def _is_dictionary(array: Any) -> bool:
    return bool(pa.types.is_dictionary(array.type))


def _text_bytes(array: Any) -> int:
    total = 0
    for leaf in _leaves(array):
        if _is_dictionary(leaf):
            total += pc.sum(pc.binary_length(leaf.dictionary).take(leaf.indices)).as_py() or 0
        else:
            total += leaf.nbytes
    return total
