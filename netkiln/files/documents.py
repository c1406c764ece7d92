"""Opens a text, Parquet or xlsx file as bytes or decoded text. Parsing a table is left to netkiln_core.formats."""

from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from typing import BinaryIO, Self

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.archives import check_size
from netkiln.files.text import decode, decode_chunks, find_encoding
from netkiln.protocol.limits import CHUNK_BYTES, MAX_DOCUMENT_BYTES
from netkiln.v1.warnings_pb2 import ResultWarning


def unknown_format(name: str) -> InvalidInput:
    return InvalidInput(
        "UNKNOWN_FORMAT",
        f"{name} is not in a format that netkiln reads: text, CSV, JSON Lines, Parquet, xlsx, IDX, .npy, .npz, or "
        "a folder, zip or tar with one folder of images for each class.",
    )


class DocumentSource:
    """A file whose `format` is "text" (which includes CSV and JSON), "parquet" or "xlsx"."""

    def __init__(self, format: str, name: str, file: BinaryIO, max_bytes: int, encoding: str = "") -> None:
        self.format = format
        self.name = name
        self.file = file
        self.max_bytes = max_bytes
        self.encoding = encoding if format == "text" else ""
        """The text's encoding. If the user named none, it is empty until `detect_encoding` has detected it."""
        self.warnings: list[ResultWarning] = []

    def detect_encoding(self, expected: str = "", content: BinaryIO | None = None) -> None:
        """Detects a text's encoding, unless it is already known, and warns if the result is only a guess.

        `expected` is the encoding of the model's training data. `content` is read in place of the file, if it is given.
        """
        if self.encoding or self.format != "text":
            return
        encoding = find_encoding(content or self.file, expected)
        if not encoding:
            raise unknown_format(self.name)
        self.encoding = encoding
        if encoding != expected and not encoding.startswith("utf"):
            message = (
                f"{self.name} is not Unicode, and was read as {encoding}. If its letters come out wrong, name its "
                "encoding with --encoding."
            )
            self.warnings.append(ResultWarning(reason="ENCODING_GUESSED", message=message))

    def start(self) -> bytes:
        """The file's first 64 KiB."""
        self.file.seek(0)
        return self.file.read(1 << 16)

    def loaded(self, expected_encoding: str = "") -> Self:
        """Reads the whole file into `content`, so that the source stays usable after the file is closed."""
        self.content = self._read(expected_encoding)
        return self

    @cached_property
    def content(self) -> bytes | str:
        """The whole file: decoded if it is text, and otherwise as bytes."""
        return self._read("")

    def check_length(self) -> None:
        """Refuses a file that is too long to be read whole, without keeping any of it."""
        for _ in self._chunks():
            pass

    def text_start_and_length(self) -> tuple[str, int]:
        """A text's first million characters or so, and how many it has in all. It is not kept in memory."""
        self.check_length()
        self.detect_encoding()
        start, length = "", 0
        for text in decode_chunks(self._chunks(), self.encoding, self.name):
            if len(start) < CHUNK_BYTES:
                start += text
            length += len(text)
        return start, length

    def _chunks(self) -> Iterator[bytes]:
        self.file.seek(0)
        while chunk := self.file.read(CHUNK_BYTES):
            check_size(self.file.tell(), self.max_bytes)
            if self.file.tell() > MAX_DOCUMENT_BYTES:
                raise OverLimit(
                    "DATA_TOO_LARGE",
                    f"{self.name} has more than {MAX_DOCUMENT_BYTES:,} bytes. Only batch prediction reads such a file.",
                )
            yield chunk

    def _read(self, expected_encoding: str) -> bytes | str:
        content = b"".join(self._chunks())
        self.detect_encoding(expected_encoding, BytesIO(content))
        return decode(content, self.encoding, self.name) if self.format == "text" else content

    @property
    def text(self) -> str:
        assert isinstance(self.content, str)
        return self.content
