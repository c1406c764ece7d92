"""Tables from spreadsheet workbooks."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from io import BytesIO
from itertools import chain, islice
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
import pyarrow.compute as pc

from netkiln.errors import InvalidInput
from netkiln.files.text import cell_text
from netkiln_core.formats.tables import layout
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.formats.tables.table import Table, cells, check_column_count, columns_of, mixed
from netkiln_core.formats.tables.totals import only_data_rows
from netkiln_core.formats.tables.workbook_sizes import checked_workbook

# The title and the header are looked for with all cells as text. Meanwhile this prefix marks the cells that were typed
# fractions, to which no decimal mark must apply. A sheet cannot hold this character, and trimming removes it.
_FRACTION_PREFIX = "\x1f"


def read_workbook(content: bytes, name: str, hints: ReadHints) -> Table:
    """Reads the largest sheet, since the others tend to hold notes."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(BytesIO(checked_workbook(content, name, hints.limit)))
        sheets = (book.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in book.sheet_names)
        rows = max(sheets, key=lambda sheet: sheet.height * sheet.width).iter_rows()
        table = _table_in_sheet(rows, name, hints)
    except (CalamineError, BadZipFile, EOFError, NotImplementedError, zlib.error) as error:
        raise InvalidInput("BAD_TABLE", f"{name} cannot be read as a workbook: {error}.") from None
    return only_data_rows(replace(table, columns=list(map(_with_typed_numbers, table.columns))))


def _table_in_sheet(sheet_rows: Iterable[Sequence[Any]], name: str, hints: ReadHints) -> Table:
    text_rows = ([_sheet_cell(value) for value in row] for row in sheet_rows)
    rows = (row for row in text_rows if not layout.is_filler_row(row))
    sample = list(islice(rows, layout.SAMPLE_ROWS))
    if not sample:
        raise InvalidInput("BAD_TABLE", f"{name} has no rows.")
    width = len(sample[0])  # All rows of a sheet are equally wide.
    check_column_count(name, width)
    title_rows = layout.count_title_rows(sample, width)
    columns = columns_of(chain(sample[title_rows:], rows), width)
    return layout.table_from_columns(columns, name, hints, faults={})


def _sheet_cell(value: Any) -> str:
    is_fraction = type(value) is float and not value.is_integer()
    return _FRACTION_PREFIX + cell_text(value) if is_fraction else cell_text(value)


def _with_typed_numbers(column: Any) -> Any:
    is_typed = pc.starts_with(column, _FRACTION_PREFIX)
    if not pc.any(is_typed).as_py():
        return column
    fractions = pc.cast(pc.if_else(is_typed, cells(column), pa.scalar(None, column.type)), pa.float64())
    return mixed(pc.if_else(is_typed, "", column), fractions)
