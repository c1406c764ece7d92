"""Rows that a caller holds in memory, as a file that the server's one table reader takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from io import BytesIO
from typing import Any


def as_records(data: Any) -> Sequence[Mapping[str, Any]] | None:
    """From a list of mappings, or a pandas, Polars or Arrow table. None for anything else."""
    if hasattr(data, "columns") and hasattr(data, "reset_index"):
        keeps_index = data.index.name or data.index.dtype.kind == "M"
        data = data.reset_index() if keeps_index else data
        data = data.astype(object).where(data.notna(), None).to_dict("records")
    elif hasattr(data, "columns"):
        data = data.to_dicts() if hasattr(data, "to_dicts") else data.to_pylist()
    return data if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping) else None


def json_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "\n".join(map(json.JSONEncoder(default=_json_value).encode, rows)).encode()


def json_array(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Several times as quick to write and read as lines, which are for what may be too large to read at once."""
    return json.dumps(rows, default=_json_value).encode()


def _json_value(value: Any) -> Any:
    if hasattr(value, "item") and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, Decimal):  # As text, its decimal point would be open to another reading.
        return int(value) if value.is_finite() and value == int(value) else float(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow") and hasattr(data, "schema")


def as_parquet(data: Any) -> bytes | None:
    """From an Arrow table or batch, whose owner has pyarrow. None for anything else."""
    if not is_arrow(data):
        return None
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(
        pyarrow.table(data), file := BytesIO(), compression="none", use_dictionary=False, write_statistics=False
    )
    return file.getvalue()
