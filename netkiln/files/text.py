"""Text from files, and from values."""

import json
from collections.abc import Iterator
from datetime import date
from itertools import dropwhile, islice
from typing import Any, BinaryIO

from netkiln.errors import InvalidInput

_CHUNK_BYTES, _SAMPLE_CHUNKS = 1 << 16, 3
# chardet takes every encoding to be as likely as any other, and so reads a table's "£3" as Thai. These factors
# favour what spreadsheets save. Another script that is really there wins by far more.
_PRIORS = {"cp1252": 8, "cp1250": 5, "cp1254": 5, "cp1257": 5, "mac-roman": 3, "cp1251": 1.2}
_EXPECTED_PRIOR = 20


def find_encoding(file: BinaryIO, expected: str = "") -> str | None:
    """None if the file is not text. `expected` wins where the content leaves doubt."""
    import chardet  # Slow to import, and most files are not text.

    file.seek(0)
    chunks: Iterator[bytes] = iter(lambda: file.read(_CHUNK_BYTES), b"")
    telling = dropwhile(_is_plain_ascii, chunks)
    sample = b"".join(islice(telling, _SAMPLE_CHUNKS))
    guesses = chardet.detect_all(sample, ignore_threshold=True, prefer_superset=True, compat_names=False)
    priors = {**_PRIORS, expected: _EXPECTED_PRIOR}
    return max(guesses, key=lambda guess: guess["confidence"] * priors.get(guess["encoding"] or "", 1))["encoding"]


def _is_plain_ascii(chunk: bytes) -> bool:
    """Such a stretch says nothing of the encoding, however long it is."""
    return chunk.isascii() and b"\0" not in chunk


def decode(content: bytes, encoding: str, name: str) -> str:
    """With "\\n" for every line end, and without a byte-order mark."""
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise InvalidInput(
            "BAD_ENCODING", f"{name} cannot be read as {encoding}: {error}. Name its encoding with --encoding."
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
