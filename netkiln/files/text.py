"""Detects a file's encoding and decodes it, and writes typed values as the text of table cells."""

import codecs
import json
from collections.abc import Iterable, Iterator
from datetime import date
from io import IncrementalNewlineDecoder
from itertools import chain, dropwhile, islice
from typing import Any, BinaryIO

from netkiln.errors import InvalidInput

_CHUNK_BYTES = 1 << 16
_SAMPLE_CHUNKS = 3
# chardet takes every encoding to be as likely as any other, and so reads a table's "£3" as Thai. Its confidence is
# multiplied by these factors, to favour the encodings that spreadsheets save. Text that really is in another script
# still wins, because its lead in confidence is much larger.
_PRIORS = {"cp1252": 8, "cp1250": 5, "cp1254": 5, "cp1257": 5, "mac-roman": 3, "cp1251": 1.2}
_EXPECTED_PRIOR = 20


def find_encoding(file: BinaryIO, expected: str = "") -> str | None:
    """Detects a file's encoding, or returns None if it is not text. In doubtful cases `expected` is preferred."""
    import chardet  # Slow to import, and most files are not text.

    file.seek(0)
    chunks: Iterator[bytes] = iter(lambda: file.read(_CHUNK_BYTES), b"")
    # ASCII is the same in most encodings, so the sample starts at the first chunk that has something else.
    informative_chunks = dropwhile(_is_plain_ascii, chunks)
    sample = b"".join(islice(informative_chunks, _SAMPLE_CHUNKS))
    guesses = chardet.detect_all(sample, ignore_threshold=True, prefer_superset=True, compat_names=False)
    priors = {**_PRIORS, expected: _EXPECTED_PRIOR}
    best_guess = max(guesses, key=lambda guess: guess["confidence"] * priors.get(guess["encoding"] or "", 1))
    return best_guess["encoding"]


def _is_plain_ascii(chunk: bytes) -> bool:
    """NUL bytes do not count as plain, because they point to UTF-16, UTF-32 or a binary file."""
    return chunk.isascii() and b"\0" not in chunk


def decode(content: bytes, encoding: str, name: str) -> str:
    """Decodes a file's content. Every line end becomes "\\n", and a byte-order mark is dropped."""
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        raise _bad_encoding(name, encoding, str(error)) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def decode_chunks(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[str]:
    """Like `decode`, for a file that comes in chunks, which may end inside a character."""
    decoder = IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    offset = 0
    for chunk in chain(chunks, [b""]):
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeError as error:
            problem = f"{error}, counted from byte {offset:,}" if offset else str(error)
            raise _bad_encoding(name, encoding, problem) from None
        yield text if offset else text.removeprefix("\ufeff")
        offset += len(chunk)


def _bad_encoding(name: str, encoding: str, problem: str) -> InvalidInput:
    return InvalidInput(
        "BAD_ENCODING", f"{name} cannot be read as {encoding}: {problem}. Name its encoding with --encoding."
    )


def cell_text(value: Any) -> str:
    """Writes a value as it would appear in a CSV cell. A missing value is the empty string."""
    if type(value) is int or (type(value) is str and value.isascii()):  # The fast path, which most cells take.
        return str(value)
    if value is None or value != value:  # NaN and NaT differ from themselves.
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:  # Beyond that, floats skip integers.
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, date):
        return value.isoformat()
    return without_surrogates(str(value))


def without_surrogates(text: str) -> str:
    """Replaces lone surrogates with "?", because neither UTF-8 nor a protobuf string can hold them."""
    return text.encode(errors="replace").decode()
