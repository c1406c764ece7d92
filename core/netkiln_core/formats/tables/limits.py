"""How large a table may be once it is decoded. A file of a few kilobytes can stand for gigabytes of cells."""

import re
from typing import NamedTuple

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_DOCUMENT_BYTES, MAX_MESSAGE_BYTES

MAX_NESTING = 64
_MEMORY_FOR_FULL_REQUESTS = 2 << 30
# Matches up to the next comma or opening bracket outside a string. Every value but the first follows one of those.
_UP_TO_NEXT_JSON_VALUE = re.compile(r'(?s)(?:[^",\[{]++|"(?:[^"\\\n]++|\\.)*+"?)*+(?:[,\[{]|\Z)')


class TableLimit(NamedTuple):
    """Each reader checks these before it takes the memory. `name` is always the file's, for the error."""

    rows: int
    """It also limits the lines of a text."""
    cells: int
    """In delimited text and Parquet, which are decoded straight into columns. A list's elements count as cells."""
    objects: int
    """The values of JSON and the cells of a workbook. Each is first decoded as an object of up to 200 bytes."""
    size_bytes: int
    """After unpacking, and with each repeat of a value counted."""
    way_out: str
    parquet_expansion: int = 0
    """A Parquet file may pass `size_bytes` as long as it decodes to no more than this many times its own size."""

    def check_rows(self, name: str, rows: int, unit: str = "rows") -> None:
        if rows > self.rows:
            raise self._error(f"{name} has more than {self.rows:,} {unit}")

    def check_cells(self, name: str, cells: int) -> None:
        if cells > self.cells:
            raise self._error(f"{name} has more than {self.cells:,} cells")

    def check_objects(self, name: str, objects: int, unit: str) -> None:
        if objects > self.objects:
            raise self._error(f"{name} has more than {self.objects:,} {unit}")

    def check_size(self, name: str, size_bytes: int) -> None:
        if size_bytes > self.size_bytes:
            raise self.too_many_bytes(name)

    def too_many_bytes(self, name: str) -> OverLimit:
        return self._error(f"{name} takes more than {self.size_bytes:,} bytes when it is unpacked")

    def check_json(self, name: str, text: str) -> None:
        """Counts the values of a JSON text without parsing it."""
        if sum(map(text.count, ",[{")) <= self.objects:  # This is quick, but also counts marks inside strings.
            return
        for values, _ in enumerate(_UP_TO_NEXT_JSON_VALUE.finditer(text)):
            if values > self.objects:
                self.check_objects(name, values, "JSON values")

    def _error(self, cause: str) -> OverLimit:
        return OverLimit("DATA_TOO_LARGE", f"{cause}. {self.way_out}")


JOB_LIMIT = TableLimit(
    rows=100_000_000,
    cells=500_000_000,
    objects=100_000_000,
    size_bytes=MAX_DOCUMENT_BYTES,
    way_out="That is the most that netkiln reads at once. Leave out some rows or columns.",
    parquet_expansion=50,
)
"""For a table that a job reads whole, and for each block of one that it streams."""


def request_limit(memory_bytes: int) -> TableLimit:
    """For a table that the serving process decodes. The largest take about 400 MB, so a small server allows half."""
    divisor = 1 if memory_bytes >= _MEMORY_FOR_FULL_REQUESTS else 2
    return TableLimit(
        rows=1_000_000 // divisor,
        cells=10_000_000 // divisor,
        objects=2_000_000 // divisor,
        size_bytes=MAX_MESSAGE_BYTES // divisor,
        way_out="That is the most for one request. Send fewer rows at a time, or use netkiln batch.",
    )
