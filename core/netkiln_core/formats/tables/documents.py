"""Reads a whole document as a table, and describes it. Import it only when needed: it loads Arrow (40 MB)."""

from contextlib import suppress
from dataclasses import replace
from io import BytesIO

from netkiln.errors import InvalidInput
from netkiln.files.documents import DocumentSource
from netkiln.protocol.limits import MAX_CLASSES
from netkiln.v1.datasets_pb2 import ClassCount, Part
from netkiln_core.formats.findings import Findings
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables import reader
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints
from netkiln_core.formats.tables.parquet import ParquetTable
from netkiln_core.formats.tables.parsing import label_column
from netkiln_core.formats.tables.readings import evident_decimal_mark
from netkiln_core.formats.tables.resemblance import resembles_table, uneven_separator
from netkiln_core.formats.tables.roles import describe_column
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
        raise InvalidInput("BAD_TABLE", f"{source.name} has no rows below its header.")
    findings = Findings.from_warnings(source.warnings)
    findings.extend(table.findings)
    return replace(table, as_rows=hints.as_rows, findings=findings)


def first_column_as_labels(table: Table) -> Labels:
    """For a file that holds the labels of an array's rows."""
    labels, has_label = label_column(table[table.names[0]], table.name)
    if not has_label.all():
        raise InvalidInput("LABELS_MISSING", f"Row {has_label.argmin() + 1:,} of {table.name} has no label.")
    return labels


def describe_document(source: DocumentSource) -> Part:
    """Text that is not a table is not refused, since it can be trained on as plain text. `table_problem` says why."""
    part = Part(element_type="cell")
    is_text = source.format == "text"
    if is_text:
        part.characters = len(source.text)
        part.resembles_table = resembles_table(source.text, source.name)
    try:
        table = read_table(source)
    except InvalidInput as error:
        if not is_text:
            raise
        part.table_problem = error.message
        return part
    part.MergeFrom(describe_table(table))
    if len(part.columns) != 1:
        return part

    [column] = part.columns
    could_be_unsplit_rows = is_text and column.role in ("text", "id")
    if could_be_unsplit_rows and (separator := uneven_separator(source.text)):
        part.table_problem = (
            f"{source.name} seems to be a table parted by {separator!r}, but its lines have differing numbers of "
            "cells. Give each line a cell for every column."
        )
    if column.distinct <= MAX_CLASSES and column.role != "text":
        with suppress(InvalidInput):
            counts = first_column_as_labels(table).counts()
            part.classes.extend(ClassCount(label=label, rows=rows) for label, rows in counts.items())
            part.labels_only = True
    return part


def describe_table(table: Table) -> Part:
    table = replace(table, default_decimal_mark=evident_decimal_mark(table) or table.default_decimal_mark)
    columns = [describe_column(table, name) for name in table.names]
    return Part(rows=len(table), has_header=table.has_header, columns=columns)
