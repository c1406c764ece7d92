"""Text from files, and from values."""

import json
from datetime import date
from typing import Any

_BINARY_CONTROLS = [*range(1, 8), *range(14, 26)]


def decode(content: bytes) -> str | None:
    """With "\\n" for every line end. None if the content is not text."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and most files are not text.

    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
    start = text[:65536]
    if sum(start.count(chr(code)) for code in [0, *_BINARY_CONTROLS]) > max(1, len(start) / 200):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cell_text(value: Any) -> str:
    """A typed value, as it would stand in a CSV file."""
    if type(value) is int or (type(value) is str and value.isascii()):  # Most cells.
        return str(value)
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.isoformat() if isinstance(value, date) else str(value).encode(errors="replace").decode()
