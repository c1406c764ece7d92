"""Reads CSV, TSV and other delimited text as a table."""

from dataclasses import replace
from itertools import compress, islice

import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln_core.formats.tables import layout
from netkiln_core.formats.tables.csv_parser import CsvText, ParsedRows, is_comment
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.sniffing import sniff
from netkiln_core.formats.tables.table import Table, check_column_count


class LateColumn(InvalidInput):
    """A later block has values in a field that the first block left out."""


def read_delimited(text: str, name: str, hints: ReadHints) -> Table:
    dialect = sniff(text, hints)
    csv_text = CsvText(text[dialect.start :], dialect.delimiter, name, hints.limit)
    sample = list(islice(csv_text.raw_rows(), layout.SAMPLE_ROWS))
    if not sample:
        raise InvalidInput("BAD_TABLE", f"{name} has no rows.")
    width = layout.commonest_width([row.cell_count for row in sample])
    check_column_count(name, width)

    sample_cells = csv_text.split(sample)
    first = layout.count_title_rows(sample_cells, width)
    while first + 1 < len(sample) and sample[first].cell_count < width and is_comment(sample[first].text):
        first += 1
    first_row = sample_cells[first]

    # A header lacks one cell if the rows end with a delimiter, or if R has saved their names.
    has_short_header = len(first_row) == width - 1 and layout.looks_like_names(first_row)
    if has_short_header:
        header_end = sample[first].start + len(sample[first].text)
        rows = csv_text.parse(width, start=header_end, tolerant=hints.tolerant)
        rows = _with_first_row([*first_row, ""], rows)
    else:
        rows = csv_text.parse(width, start=sample[first].start, tolerant=hints.tolerant)

    columns, faults = _without_filler_rows(rows)
    table = layout.table_from_columns(columns, name, hints, faults, has_short_header)
    return replace(table, default_decimal_mark="," if dialect.delimiter == ";" else ".")


def read_later_block(text: str, delimiter: str, first_block: Table) -> Table:
    """More rows of a file whose columns `first_block` has settled. A row that does not fit them gets a fault."""
    name = first_block.name
    is_used = first_block.is_field_used
    columns, faults = _without_filler_rows(CsvText(text, delimiter, name).parse(len(is_used), tolerant=True))
    if any(layout.has_text(column) for column, used in zip(columns, is_used, strict=True) if not used):
        raise LateColumn("BAD_TABLE", f"{name} has a column with no name and no values at first. Give it a name.")
    return first_block.with_rows(list(compress(columns, is_used)), faults)


def _with_first_row(cells: list[str], rows: ParsedRows) -> ParsedRows:
    columns = [
        pa.concat_arrays([pa.array([cell], column.type), column])
        for cell, column in zip(cells, rows.columns, strict=True)
    ]
    return ParsedRows(columns, {row + 1: fault for row, fault in rows.faults.items()})


def _without_filler_rows(rows: ParsedRows) -> ParsedRows:
    is_filler = layout.filler_rows(rows.columns)
    is_filler[list(rows.faults)] = False  # What such a row held may have been cut off.
    if not is_filler.any():
        return rows
    fillers_so_far = is_filler.cumsum()
    faults = {row - int(fillers_so_far[row]): fault for row, fault in rows.faults.items()}
    return ParsedRows([column.filter(~is_filler) for column in rows.columns], faults)
