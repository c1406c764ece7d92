"""Reads a large text file in blocks of whole rows. Reading can start where any block ends."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from netkiln.errors import OverLimit
from netkiln.files.text import decode
from netkiln_core.formats.tables import delimited, quoting, reader, sniffing
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.records import from_records, read_json_lines
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.totals import MAX_TRAILING_TOTALS, has_total_label, only_data_rows

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 16 << 20
_SNIFFED_BYTES = 256 << 10


class LongLine(OverLimit):
    """A line is too long for a block."""


class TextBlock(NamedTuple):
    table: Table
    records: list[Any] | None
    """For JSON Lines: the rows as the file has them."""
    end: int
    """The byte offset of the next block."""


def can_stream(start: bytes, encoding: str) -> bool:
    """Whether the file that begins with `start` can be cut into rows at its newline bytes."""
    newline_is_one_byte = b"\n".decode(encoding, "ignore") == "\n"  # It is not in UTF-16.
    is_json_array = re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", start)
    first_line = start.partition(b"\n")[0]
    ends_lines_with_carriage_return = re.search(rb"\r[^\n]", first_line)
    return newline_is_one_byte and not is_json_array and not ends_lines_with_carriage_return


class TextBlocks:
    """The first block settles the delimiter and the columns. A later line that does not fit them fails only its row."""

    def __init__(self, file: BinaryIO, name: str, encoding: str, hints: ReadHints) -> None:
        self._file = file
        self._name = name
        self._encoding = encoding
        self._hints = hints._replace(tolerant=True)

        file.seek(0)
        start = self._decode(file.read(_SNIFFED_BYTES) + self._read_line())
        self._has_one_text_per_line = hints.has_one_text_per_line(name, start)
        self._is_delimited = not self._has_one_text_per_line and not reader.is_json(start)
        if self._is_delimited:
            self._delimiter = sniffing.sniff(start, hints).delimiter
            self._standard_quotes = re.compile(quoting.standard_quotes_pattern(self._delimiter).encode())
            self._closed_quotes = re.compile(quoting.closed_quotes_pattern(self._delimiter).encode())

        self._first_table: Table | None = None
        self._first_table = self._parse(self._read_block(0), start=0).table

    def ends(self) -> Iterator[int]:
        """The byte offset at which each block ends."""
        end = 0
        while content := self._read_block(end):
            end += len(content)
            yield end

    def read(self, start: int, stop: int | None) -> Iterator[TextBlock]:
        while stop is None or start < stop:
            content = self._read_block(start)
            if not content:
                return
            block = self._parse(content, start)
            if self._is_delimited:
                earlier_blocks = partial(self._blocks_before_last, start, block.end)
                block = block._replace(table=only_data_rows(block.table, self._first_table, earlier_blocks))
            yield block
            start = block.end

    def _blocks_before_last(self, start: int, end: int) -> Iterator[Table] | None:
        """The blocks before the one from `start` to `end`. None if anything but a few totals follows that one."""
        following = self._read_block(end).strip()
        if following.count(b"\n") >= MAX_TRAILING_TOTALS:
            return None
        if following and not has_total_label(self._parse(following, end).table).all():
            return None
        return (block.table for block in self.read(0, start))

    def _read_block(self, start: int) -> bytes:
        """A block only ever grows to find its end, since seeking back in a compressed file decompresses it again."""
        self._file.seek(start)
        content = self._file.read(BLOCK_BYTES) + self._read_line()
        if self._is_delimited and not self._standard_quotes.fullmatch(content):
            return self._read_past_open_cell(content)
        return content

    def _read_past_open_cell(self, content: bytes) -> bytes:
        """Adds lines to a block until it no longer ends inside a quoted cell."""
        max_cell_bytes = BLOCK_BYTES // 2  # A quote that stays open for longer is taken to be a stray one.
        closed_to = 0
        while closed := self._closed_quotes.match(content, closed_to):
            closed_to = closed.end()
            open_bytes = len(content) - closed_to
            if open_bytes == 0 or open_bytes > max_cell_bytes:
                break
            more = self._read_to_next_quote(max_cell_bytes)
            if not more:
                break
            content += more
        return content

    def _read_to_next_quote(self, max_bytes: int) -> bytes:
        """Whole lines, up to the first that has a quote."""
        lines = bytearray()
        while line := self._read_line():
            lines += line
            if b'"' in line or len(lines) >= max_bytes:
                break
        return bytes(lines)

    def _read_line(self) -> bytes:
        line = self._file.readline(MAX_ROW_BYTES)
        if len(line) == MAX_ROW_BYTES:
            raise LongLine("DATA_TOO_LARGE", f"{self._name} has a line of more than {MAX_ROW_BYTES:,} bytes.")
        return line

    def _decode(self, content: bytes) -> str:
        return decode(content, self._encoding, self._name)

    def _parse(self, content: bytes, start: int) -> TextBlock:
        text = self._decode(content)
        records = None
        if self._has_one_text_per_line:
            table = reader.from_lines(text, self._name, self._hints, is_first_block=start == 0)
        elif not self._is_delimited:
            records, faults = read_json_lines(text)
            names = () if self._first_table is None else self._first_table.names
            table = replace(from_records(records, self._name, names), faults=faults)
        elif self._first_table is None:
            table = delimited.read_delimited(text, self._name, self._hints)
        elif start == 0:
            table = self._first_table.rows(0, len(self._first_table))  # A copy, with findings of its own.
        else:
            table = delimited.read_later_block(text, self._delimiter, self._first_table)
        return TextBlock(table, records, start + len(content))
