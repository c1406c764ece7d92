"""Measures a workbook before calamine decodes it, and closes the gaps in its sheets.

calamine takes 32 bytes for every position in the rectangle around a sheet's cells, so one note in the last row would
cost gigabytes. It also copies a shared string into every cell that refers to it. If it cannot get the memory, it aborts
the process.
"""

import re
import zipfile
from array import array
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from string import ascii_uppercase

from netkiln_core.formats.tables.limits import TableLimit

# A sheet's gaps are closed if they hold more positions than this, and more than the rest of the sheet.
_MAX_GAP_CELLS = 100_000
_PREFIX = rb"(?:[\w.-]+:)?"
_SHEET_DATA = re.compile(rb"<%bsheetData\b" % _PREFIX)
_SHARED_STRING = re.compile(rb"<%bsi[\s>/]|\Z" % _PREFIX)
# The start tag of a row or a cell, and the cell's value if that is a whole number.
_ROW_OR_CELL = re.compile(
    rb"<%b(?P<tag>row|c)(?=[\s>/])(?P<attributes>[^<>]*+)>(?:\s*+<%bv>(?P<value>\d{1,10})<)?" % (_PREFIX, _PREFIX)
)
_REFERENCE = re.compile(rb"""\sr\s*=\s*["']\$?(?P<column>[A-Za-z]{0,7})\$?(?P<row>\d{1,10})["']""")
_IS_SHARED_STRING = re.compile(rb"""\st\s*=\s*["']s["']""")


def checked_workbook(content: bytes, name: str, limit: TableLimit) -> bytes:
    """Refuses a workbook that passes `limit`. Returns it with the large gaps in its sheets closed."""
    archive = zipfile.ZipFile(BytesIO(content))
    parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]  # Pictures are not read.
    size_bytes = sum(part.file_size for part in parts)
    limit.check_size(name, size_bytes)

    string_bytes = array("q")
    for part in parts:
        if part.filename.lower().endswith("sharedstrings.xml"):
            starts = (match.start() for match in _SHARED_STRING.finditer(archive.read(part)))
            string_bytes.extend(end - start for start, end in pairwise(starts))

    closed_sheets = {}
    for part in parts:
        xml = archive.read(part)
        if not _SHEET_DATA.search(xml):
            continue
        sheet = _Sheet(xml, string_bytes, name, limit)
        size_bytes += sheet.shared_string_bytes
        limit.check_size(name, size_bytes)
        if sheet.has_large_gaps():
            closed_sheets[part.filename] = sheet.without_gaps()
    if not closed_sheets:
        return content

    with zipfile.ZipFile(rewritten := BytesIO(), "w") as copy:
        for part in parts:
            copy.writestr(part.filename, closed_sheets.get(part.filename) or archive.read(part))
    return rewritten.getvalue()


class _Sheet:
    """Which rows and columns of a sheet hold something."""

    def __init__(self, xml: bytes, string_bytes: "array[int]", name: str, limit: TableLimit) -> None:
        self._xml = xml
        self._rows: set[int] = set()
        self._columns: set[int] = set()
        self.shared_string_bytes = 0
        for cell, row, column in self._filled_cells():
            if row not in self._rows or column not in self._columns:
                self._rows.add(row)
                self._columns.add(column)
                limit.check_objects(name, len(self._rows) * len(self._columns), "cells in a sheet, counting empty ones")
            if cell["value"] and _IS_SHARED_STRING.search(cell["attributes"]):
                index = int(cell["value"])
                self.shared_string_bytes += string_bytes[index] if index < len(string_bytes) else 0

    def has_large_gaps(self) -> bool:
        used_cells = len(self._rows) * len(self._columns)
        gap_cells = max(self._rows, default=0) * max(self._columns, default=0) - used_cells
        return gap_cells > max(_MAX_GAP_CELLS, used_cells)

    def without_gaps(self) -> bytes:
        """The XML with its cells moved together. The table is the same, since blank rows and columns are dropped."""
        new_rows = {row: new for new, row in enumerate(sorted(self._rows), 1)}
        new_columns = {column: _letters(new) for new, column in enumerate(sorted(self._columns), 1)}
        result = bytearray()
        copied_to = 0
        for cell, row, column in self._filled_cells():
            result += self._xml[copied_to : cell.start("attributes")]
            result += f' r="{new_columns[column]}{new_rows[row]}"'.encode() + _REFERENCE.sub(b"", cell["attributes"])
            copied_to = cell.end("attributes")
        return bytes(result + self._xml[copied_to:])

    def _filled_cells(self) -> Iterator[tuple[re.Match[bytes], int, int]]:
        """Each cell with its row and column, from 1. A row or a cell without a reference follows the one before it."""
        row = column = 0
        for element in _ROW_OR_CELL.finditer(self._xml):
            tag, attributes = element.group("tag", "attributes")
            reference = _REFERENCE.search(attributes)
            if tag == b"row":
                row = int(reference["row"]) if reference else row + 1
                column = 0
                continue
            column = _column_number(reference["column"]) if reference else column + 1
            if not attributes.endswith(b"/"):  # Such a cell only has a style.
                yield element, int(reference["row"]) if reference else row, column


@lru_cache(1 << 14)
def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26, and AA is 27."""
    number = 0
    for letter in letters.upper():
        number = 26 * number + letter - ord("A") + 1
    return number


def _letters(column_number: int) -> str:
    before, last = divmod(column_number - 1, 26)
    return (_letters(before) if before else "") + ascii_uppercase[last]
