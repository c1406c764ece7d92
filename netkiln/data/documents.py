"""Files that hold text or a table. Arrow is only imported for these, since it takes 40 MB."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from netkiln.data.labels import Labels
from netkiln.errors import InvalidInput
from netkiln.limits import MAX_CLASSES
from netkiln.v1.datasets_pb2 import ClassCount, Part

if TYPE_CHECKING:
    from netkiln.data.tables.table import Table


class DocumentSource:
    def __init__(self, format: str, name: str, content: bytes | str, max_bytes: int) -> None:
        self.format, self.name, self._content, self._max_bytes = format, name, content, max_bytes

    @property
    def text(self) -> str:
        assert isinstance(self._content, str)
        return self._content

    @cached_property
    def table(self) -> "Table":
        from netkiln.data.tables import reader

        if isinstance(self._content, str):
            table = reader.read_text(self._content, self.name)
        elif self.format == "parquet":
            table = reader.read_parquet(self._content, self.name, self._max_bytes)
        else:
            table = reader.read_workbook(self._content, self.name)
        if not len(table):
            raise InvalidInput("BAD_TABLE", f"{self.name} has no rows below its header.")
        return table

    def labels(self) -> Labels:
        """A table of one column, as labels for the rows of an array."""
        from netkiln.data.tables.columns import label_column

        labels, known = label_column(self.table[self.table.names[0]], self.name)
        if not known.all():
            raise InvalidInput("LABELS_MISSING", f"Row {known.argmin() + 1:,} of {self.name} has no label.")
        return labels

    def describe(self) -> Part:
        """Any text can be a corpus, so text that is no table is not refused, but says why it is none."""
        from netkiln.data.tables.roles import describe_column

        part = Part(element_type="cell", characters=len(self.text) if self.format == "text" else 0)
        try:
            table = self.table
        except InvalidInput as error:
            if self.format != "text":
                raise
            part.table_problem = error.message
            return part
        part.rows, part.has_header = len(table), table.has_header
        part.columns.extend(describe_column(table, name) for name in table.names)
        if len(part.columns) == 1 and part.columns[0].distinct <= MAX_CLASSES and part.columns[0].role != "text":
            with suppress(InvalidInput):
                part.classes.extend(
                    ClassCount(label=label, rows=rows) for label, rows in self.labels().counts().items()
                )
                part.labels_only = True
        return part
