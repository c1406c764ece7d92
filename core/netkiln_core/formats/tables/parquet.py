"""Tables from Parquet files. Their columns keep their types."""

from functools import lru_cache
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.archives import check_size
from netkiln_core.formats.tables.table import Table, unique_names, whole

_BYTES_PER_CELL = 8
_cached_unique_names = lru_cache(4)(unique_names)  # Every batch of a file has the same names.


def open_parquet(file: BinaryIO, name: str) -> Any:
    from pyarrow import parquet

    try:
        return parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    except pa.ArrowException as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def read_parquet(content: bytes, name: str, max_bytes: int) -> Table:
    file = open_parquet(BytesIO(content), name)
    metadata = file.metadata
    # A small file can expand enormously, so both its count of cells and its uncompressed size are checked first.
    check_size(_BYTES_PER_CELL * metadata.num_rows * metadata.num_columns, max_bytes)
    check_size(sum(metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)), max_bytes)
    try:
        return from_arrow(file.read(use_threads=False), name)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def from_arrow(table: Any, name: str) -> Table:
    """From an Arrow table or record batch."""
    columns = [
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        for column in map(whole, table.columns)
    ]
    return Table(name, _cached_unique_names(tuple(table.schema.names)), columns)
