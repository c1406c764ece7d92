"""Describes a document. A large table is read in blocks, in bounded memory, and gets the description it would whole."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import BinaryIO, cast

import numpy as np
import pyarrow.compute as pc

from netkiln.errors import InvalidInput
from netkiln.files.documents import DocumentSource
from netkiln.protocol.limits import MAX_CLASSES
from netkiln.v1.datasets_pb2 import ClassCount, Part
from netkiln_core.formats.tables.column_values import ColumnValues, SpilledColumnValues
from netkiln_core.formats.tables.delimited import LateColumn
from netkiln_core.formats.tables.documents import first_column_as_labels, no_rows, read_table
from netkiln_core.formats.tables.hints import NO_HINTS
from netkiln_core.formats.tables.limits import JOB_LIMIT
from netkiln_core.formats.tables.parquet import ParquetTable
from netkiln_core.formats.tables.readings import evident_decimal_mark
from netkiln_core.formats.tables.resemblance import resembles_table, uneven_separator
from netkiln_core.formats.tables.roles import ColumnSummary
from netkiln_core.formats.tables.table import Table, cells, check_column_count
from netkiln_core.formats.tables.text_blocks import LongLine, TextBlocks, can_stream

# A text up to this length is read whole, which takes 10 to 20 times its size.
MAX_WHOLE_CHARACTERS = 4 << 20

ReadBlocks = Callable[[], Iterable[Table]]
"""Reads a table from its first row on."""


def describe_document(source: DocumentSource) -> Part:
    if source.format == "text":
        return _describe_text(source)
    if source.format == "parquet":
        source.check_length()
        file = ParquetTable(source.file, source.name, JOB_LIMIT)
        file.check_whole(source.max_bytes)
        return _describe_in_blocks(source.name, file.all_blocks)
    return _describe_whole(source)


def describe_table(table: Table) -> Part:
    return _describe_columns(table.name, [table], ColumnValues)


def _describe_text(source: DocumentSource) -> Part:
    """Text that is not a table is not refused, since it can be trained on as plain text. `table_problem` says why."""
    start, characters = source.text_start_and_length()
    part = Part(element_type="cell", characters=characters, resembles_table=resembles_table(start, source.name))
    try:
        part.MergeFrom(_describe_text_table(source, characters))
    except InvalidInput as error:
        part.table_problem = error.message
        return part
    could_be_unsplit_rows = len(part.columns) == 1 and part.columns[0].role in ("text", "id")
    if could_be_unsplit_rows and (separator := uneven_separator(start)):
        part.table_problem = (
            f"{source.name} seems to be a table parted by {separator!r}, but its lines have differing numbers of "
            "cells. Give each line a cell for every column."
        )
    return part


def _describe_text_table(source: DocumentSource, characters: int) -> Part:
    if characters > MAX_WHOLE_CHARACTERS and can_stream(source.start(), source.encoding):
        with suppress(LateColumn, LongLine):  # Only reading in blocks has trouble with these.
            return _describe_in_blocks(source.name, partial(_text_blocks, source))
    return _describe_whole(source)


def _text_blocks(source: DocumentSource) -> Iterator[Table]:
    """It refuses what training would: a line that does not fit, and a table that is too large to be read whole."""
    blocks = TextBlocks(source.file, source.name, source.encoding, NO_HINTS)
    rows = 0
    names: set[str] = set()
    for block in blocks.read(0, None):
        if block.table.faults:
            row, fault = min(block.table.faults.items())
            raise InvalidInput(
                "BAD_TABLE", f"Row {rows + row + 1:,} of {source.name}: {fault} Mend or remove lines that are not rows."
            )
        rows += len(block.table)
        names.update(block.table.names)
        JOB_LIMIT.check_rows(source.name, rows)
        JOB_LIMIT.check_cells(source.name, rows * len(names))
        if block.records is not None:
            JOB_LIMIT.check_objects(source.name, rows * len(names), "cells, as each row gets one for every key")
        yield block.table


def _describe_whole(source: DocumentSource) -> Part:
    table = read_table(source)
    return _with_classes(describe_table(table), source.name, lambda: [table])


def _describe_in_blocks(name: str, read_blocks: ReadBlocks) -> Part:
    with TemporaryFile() as spill:
        part = _describe_columns(name, read_blocks(), partial(SpilledColumnValues, cast(BinaryIO, spill)))
    return _with_classes(part, name, read_blocks)


def _describe_columns(name: str, blocks: Iterable[Table], new_values: Callable[[], ColumnValues]) -> Part:
    """A block of JSON may bring columns that the blocks before it lack."""
    part = Part(element_type="cell")
    summaries: dict[str, ColumnSummary] = {}
    decimal_mark = ""
    for block in blocks:
        decimal_mark = decimal_mark or evident_decimal_mark(block) or block.default_decimal_mark
        part.has_header = block.has_header
        part.rows += len(block)
        for column in block.names:
            if column not in summaries:
                summaries[column] = ColumnSummary(block, column, new_values())
            summaries[column].add(block)
        check_column_count(name, len(summaries))
    if not part.rows or not summaries:
        raise no_rows(name)
    part.columns.extend(summary.describe(part.rows, decimal_mark) for summary in summaries.values())
    return part


def _with_classes(part: Part, name: str, read_blocks: ReadBlocks) -> Part:
    """A table of one column may hold the labels of an array's rows."""
    if len(part.columns) != 1 or part.columns[0].distinct > MAX_CLASSES or part.columns[0].role == "text":
        return part
    column = part.columns[0].name
    rows_by_value: Counter[str] = Counter()
    for block in read_blocks():
        counted = pc.value_counts(block[column] if block.names else cells([]))
        rows_by_value.update(dict(zip(*(field.to_pylist() for field in counted.flatten()), strict=True)))
    with suppress(InvalidInput):
        labels = first_column_as_labels(Table(name, [column], [cells(list(rows_by_value))]))
        rows_by_class = np.bincount(labels.codes, list(rows_by_value.values()), len(labels.classes))
        for label, rows in zip(labels.classes, rows_by_class, strict=True):
            part.classes.append(ClassCount(label=label, rows=int(rows)))
        part.labels_only = True
    return part
