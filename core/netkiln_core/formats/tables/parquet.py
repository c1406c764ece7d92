"""Tables from Parquet files. Their columns keep their types."""

from functools import lru_cache
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln.files.archives import check_size
from netkiln_core.formats.tables.table import Table, unique_names, whole


def open_parquet(file: BinaryIO, name: str) -> Any:
    from pyarrow import parquet

    try:
        return parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    except pa.ArrowException as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def read_parquet(content: bytes, name: str, max_bytes: int) -> Table:
    file = open_parquet(BytesIO(content), name)
    check_size(8 * file.metadata.num_rows * file.metadata.num_columns, max_bytes)
    check_size(sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)), max_bytes)
    try:
        return from_arrow(file.read(use_threads=False), name)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as Parquet: {error}") from None


def from_arrow(table: Any, name: str) -> Table:
    columns = [
        one.dictionary_decode() if pa.types.is_dictionary(one.type) else one for one in map(whole, table.columns)
    ]
    return Table(name, _names(tuple(table.schema.names)), columns)


_names = lru_cache(4)(unique_names)
