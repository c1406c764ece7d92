"""Serialises rows and data frames as JSON or Parquet, so that the server reads them as it reads any table file.

The SDK does not depend on pandas, Polars or pyarrow, so their tables are recognised by their attributes.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from io import BytesIO
from typing import Any


def as_records(data: Any) -> Sequence[Mapping[str, Any]] | None:
    """The rows of a pandas, Polars or Arrow table, or of a list of mappings. None for anything else, or for no rows."""
    if is_data_frame(data):
        data = _data_frame_rows(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        return data
    return None


def is_data_frame(data: Any) -> bool:
    """Whether it is a pandas, Polars or Arrow table."""
    return hasattr(data, "columns")


def _data_frame_rows(frame: Any) -> Any:
    if hasattr(frame, "reset_index"):  # pandas
        index_holds_data = frame.index.name or frame.index.dtype.kind == "M"  # "M" is datetime64.
        if index_holds_data:
            frame = frame.reset_index()
        missing_as_none = frame.astype(object).where(frame.notna(), None)
        return missing_as_none.to_dict("records")
    if hasattr(frame, "to_dicts"):  # Polars
        return frame.to_dicts()
    return frame.to_pylist()  # Arrow


def json_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Rows as JSON Lines, for uploads: the server can read a large file of them a block at a time."""
    encoder = json.JSONEncoder(default=_json_value)
    return "\n".join(map(encoder.encode, rows)).encode()


def json_array(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Rows as one JSON array, for predictions: it is several times quicker to write and to read than JSON Lines."""
    return json.dumps(rows, default=_json_value).encode()


def _json_value(value: Any) -> Any:
    """Converts a value that the json module cannot serialise."""
    is_numpy_number = hasattr(value, "item") and value.dtype.kind in "biuf"
    if is_numpy_number:
        return value.item()
    if isinstance(value, Decimal):  # Sent as a number: in text, its point could be read as a thousands separator.
        is_whole = value.is_finite() and value == int(value)
        return int(value) if is_whole else float(value)
    if isinstance(value, Mapping):
        return dict(value)
    return str(value)


def is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow") and hasattr(data, "schema")


def as_parquet(data: Any) -> bytes:
    """An Arrow table or record batch as a Parquet file."""
    import pyarrow  # A caller who has Arrow data has pyarrow installed.
    from pyarrow import parquet

    file = BytesIO()
    parquet.write_table(pyarrow.table(data), file, compression="none", use_dictionary=False, write_statistics=False)
    return file.getvalue()
