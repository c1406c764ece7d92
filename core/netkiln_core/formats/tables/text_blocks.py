"""Reads a large text file in blocks that end where a row does, from any earlier block's end."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from netkiln.errors import OverLimit
from netkiln.files.text import decode
from netkiln_core.formats.tables import delimited, quoting, reader, sniffing
from netkiln_core.formats.tables.hints import Hints
from netkiln_core.formats.tables.records import from_records, json_lines
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.totals import MAX_TRAILING_TOTALS, has_total_label, only_data_rows

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 16 << 20


def can_stream(start: bytes, encoding: str) -> bool:
    """Not UTF-16, one JSON array, or lines that end in a bare carriage return."""
    return (
        b"\n".decode(encoding, "ignore") == "\n"
        and not re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", start)
        and not re.search(rb"\r[^\n]", start.partition(b"\n")[0])
    )


class TextBlocks:
    """The first block settles the separator and the columns. A line that does not fit them is that row's fault."""

    def __init__(self, file: BinaryIO, name: str, encoding: str, hints: Hints) -> None:
        self._file, self._name, self._encoding, self._open_cell = file, name, encoding, None
        self._hints = hints._replace(tolerant=True)
        file.seek(0)
        start = self._text(file.read(1 << 18) + self._line())
        self._as_lines = hints.has_one_text_per_line(name, start)
        self._is_json = not self._as_lines and reader.is_json(start)
        if not (self._as_lines or self._is_json):
            self._separator = sniffing.sniff(start, hints).delimiter
            self._plain = re.compile(quoting.standard_quotes_pattern(self._separator).encode())
            self._open_cell = re.compile(quoting.closed_quotes_pattern(self._separator).encode())
        self._head: Table | None = None
        self._head, _ = self._parsed(self._block(0), first=True)

    def ends(self) -> Iterator[int]:
        end = 0
        while block := self._block(end):
            yield (end := end + len(block))

    def read(self, start: int, stop: int | None) -> Iterator[tuple[Table, list[Any] | None, int]]:
        """Each block, its rows as they stood if they are JSON, and where it ends."""
        while (stop is None or start < stop) and (block := self._block(start)):
            table, records = self._parsed(block, first=not start)
            end = start + len(block)
            if not (self._as_lines or self._is_json):
                table = only_data_rows(table, self._head, partial(self._rows_before_last, start, end))
            yield table, records, (start := end)

    def _rows_before_last(self, start: int, end: int) -> Iterator[Table] | None:
        """None unless the block from `start` to `end` is the last that has rows of data."""
        if (following := self._block(end).strip()) and (
            following.count(b"\n") >= MAX_TRAILING_TOTALS
            or not has_total_label(self._parsed(following, False)[0]).all()
        ):
            return None
        return (table for table, _, _ in self.read(0, start))

    def _block(self, start: int) -> bytes:
        """It only ever reads forward, since going back in a compressed file starts it again."""
        self._file.seek(start)
        block, checked = self._file.read(BLOCK_BYTES) + self._line(), 0
        if not self._open_cell or self._plain.fullmatch(block):
            return block
        while match := self._open_cell.match(block, checked):
            if (checked := match.end()) == len(block) or len(block) - checked > BLOCK_BYTES // 2:
                break  # The second is a stray quote.
            more = line = self._line()
            while line and b'"' not in line and len(more) < BLOCK_BYTES // 2:
                more += (line := self._line())
            if not more:
                break
            block += more
        return block

    def _line(self) -> bytes:
        if len(line := self._file.readline(MAX_ROW_BYTES)) == MAX_ROW_BYTES:
            raise OverLimit("DATA_TOO_LARGE", f"{self._name} has a line of more than {MAX_ROW_BYTES:,} bytes.")
        return line

    def _text(self, content: bytes) -> str:
        return decode(content, self._encoding, self._name)

    def _parsed(self, block: bytes, first: bool) -> tuple[Table, list[Any] | None]:
        text, name = self._text(block), self._name
        if self._as_lines:
            return reader.from_lines(text, name, self._hints, first), None
        if self._is_json:
            records, faults = json_lines(text)
            return replace(
                from_records(records, name, () if self._head is None else self._head.names), faults=faults
            ), records
        if self._head is None:
            return delimited.read_delimited(text, name, self._hints), None
        if first:
            return self._head.rows(0, len(self._head)), None
        return delimited.read_later_block(text, self._separator, self._head), None
