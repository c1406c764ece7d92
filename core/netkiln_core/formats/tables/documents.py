"""Reads a whole document as a table. Import it only when needed: it loads Arrow (40 MB)."""

from dataclasses import replace
from io import BytesIO

from netkiln.errors import InvalidInput
from netkiln.files.documents import DocumentSource
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables import reader
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints
from netkiln_core.formats.tables.parquet import ParquetTable
from netkiln_core.formats.tables.parsing import label_column
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.workbooks import read_workbook


def read_table(source: DocumentSource, hints: ReadHints = NO_HINTS) -> Table:
    if isinstance(source.content, str):
        table = reader.read_text(source.content, source.name, hints)
    elif source.format == "parquet":
        table = ParquetTable(BytesIO(source.content), source.name, hints.limit).read(source.max_bytes)
    else:
        table = read_workbook(source.content, source.name, hints)
    if not len(table):
        raise no_rows(source.name)
    findings = Findings.from_warnings(source.warnings)
    findings.extend(table.findings)
    return replace(table, as_rows=hints.as_rows, findings=findings)


def no_rows(name: str) -> InvalidInput:
    return InvalidInput("BAD_TABLE", f"{name} has no rows below its header.")


def first_column_as_labels(table: Table) -> Labels:
    """For a file that holds the labels of an array's rows."""
    labels, has_label = label_column(table[table.names[0]], table.name)
    if not has_label.all():
        raise InvalidInput("LABELS_MISSING", f"Row {has_label.argmin() + 1:,} of {table.name} has no label.")
    return labels
