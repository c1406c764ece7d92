"""Files that hold text or a table. Arrow is only imported for these, since it takes 40 MB."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, BinaryIO, Self

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.archives import check_size
from netkiln.files.text import decode, find_encoding
from netkiln.protocol.limits import CHUNK_BYTES, MAX_CLASSES, MAX_DOCUMENT_BYTES
from netkiln.v1.datasets_pb2 import ClassCount, Part
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.hints import NO_HINTS, Hints

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table


def unknown_format(name: str) -> InvalidInput:
    return InvalidInput(
        "UNKNOWN_FORMAT",
        f"{name} is not in a format that netkiln reads: text, CSV, JSON Lines, Parquet, xlsx, IDX, .npy, .npz, or "
        "a folder, zip or tar with one folder of images for each class.",
    )


class DocumentSource:
    def __init__(self, format: str, name: str, file: BinaryIO, max_bytes: int, encoding: str = "") -> None:
        self.format, self.name, self.file, self._max_bytes = format, name, file, max_bytes
        self.encoding = encoding if format == "text" else ""
        """As given, or once it has been found."""
        self.findings = Findings()

    def settle_encoding(self, expected: str = "", content: BinaryIO | None = None) -> None:
        """Finds the encoding of a text, unless it is known. `expected` is that of a model's training data."""
        if self.encoding or self.format != "text":
            return
        if not (encoding := find_encoding(content or self.file, expected)):
            raise unknown_format(self.name)
        self.encoding = encoding
        if encoding != expected and not encoding.startswith("utf"):
            self.findings.add(
                "ENCODING_GUESSED",
                f"{self.name} is not Unicode, and was read as {encoding}. If its letters come out wrong, name its "
                "encoding with --encoding.",
            )

    def start(self) -> bytes:
        self.file.seek(0)
        return self.file.read(1 << 16)

    def loaded(self, expected_encoding: str = "") -> Self:
        """Reads it whole, after which the file may be closed."""
        self._content = self._read(expected_encoding)
        return self

    @cached_property
    def _content(self) -> bytes | str:
        return self._read("")

    def _read(self, expected_encoding: str) -> bytes | str:
        self.file.seek(0)
        chunks = []
        while chunk := self.file.read(CHUNK_BYTES):
            chunks.append(chunk)
            check_size(self.file.tell(), self._max_bytes)
            if self.file.tell() > MAX_DOCUMENT_BYTES:
                raise OverLimit(
                    "DATA_TOO_LARGE",
                    f"{self.name} has more than {MAX_DOCUMENT_BYTES:,} bytes. Only batch prediction reads such a file.",
                )
        content = b"".join(chunks)
        self.settle_encoding(expected_encoding, BytesIO(content))
        return decode(content, self.encoding, self.name) if self.format == "text" else content

    @property
    def text(self) -> str:
        assert isinstance(self._content, str)
        return self._content

    @cached_property
    def table(self) -> "Table":
        return self.read_table(NO_HINTS)

    def read_table(self, hints: Hints) -> "Table":
        from netkiln_core.formats.tables import reader

        if isinstance(self._content, str):
            table = reader.read_text(self._content, self.name, hints)
        elif self.format == "parquet":
            table = reader.read_parquet(self._content, self.name, self._max_bytes)
        else:
            table = reader.read_workbook(self._content, self.name, hints)
        if not len(table):
            raise InvalidInput("BAD_TABLE", f"{self.name} has no rows below its header.")
        return replace(table, as_rows=hints.as_rows, findings=Findings([*self.findings, *table.findings]))

    def labels(self) -> Labels:
        """A table of one column, as labels for the rows of an array."""
        from netkiln_core.formats.tables.parsing import label_column

        labels, known = label_column(self.table[self.table.names[0]], self.name)
        if not known.all():
            raise InvalidInput("LABELS_MISSING", f"Row {known.argmin() + 1:,} of {self.name} has no label.")
        return labels

    def describe(self) -> Part:
        """Any text can be a corpus, so text that is no table is not refused, but says why it is none."""
        from netkiln_core.formats.tables.resemblance import resembles_table, uneven_separator

        part = Part(element_type="cell")
        if self.format == "text":
            part.characters, part.resembles_table = len(self.text), resembles_table(self.text, self.name)
        try:
            table = self.table
        except InvalidInput as error:
            if self.format != "text":
                raise
            part.table_problem = error.message
            return part
        part.MergeFrom(describe_table(table))
        is_lone_text = self.format == "text" and [column.role for column in part.columns] in (["text"], ["id"])
        if is_lone_text and (separator := uneven_separator(self.text)):
            part.table_problem = (
                f"{self.name} seems to be a table parted by {separator!r}, but its lines have differing numbers of "
                "cells. Give each line a cell for every column."
            )
        if len(part.columns) == 1 and part.columns[0].distinct <= MAX_CLASSES and part.columns[0].role != "text":
            with suppress(InvalidInput):
                part.classes.extend(
                    ClassCount(label=label, rows=rows) for label, rows in self.labels().counts().items()
                )
                part.labels_only = True
        return part


def describe_table(table: "Table") -> Part:
    from netkiln_core.formats.tables.readings import shown_mark
    from netkiln_core.formats.tables.roles import describe_column

    table = replace(table, usual_mark=shown_mark(table) or table.usual_mark)
    return Part(
        rows=len(table), has_header=table.has_header, columns=[describe_column(table, name) for name in table.names]
    )
