"""Reads text as a table, whether it is delimited, JSON, or one text on each line."""

import json
import re
from dataclasses import replace

import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.tables.delimited import read_delimited
from netkiln_core.formats.tables.hints import NO_HINTS, ReadHints
from netkiln_core.formats.tables.records import from_records, read_json_lines, read_json_lines_strictly
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.totals import only_data_rows

# Comment lines or a Markdown fence, then an object, which may be the first of an array.
_JSON_START = re.compile(r'(?:\s*+(?://|#|```)[^\n]*+)*+\s*+(?P<array>\[\s*+)?\{\s*["}]')


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def read_text(text: str, name: str, hints: ReadHints = NO_HINTS) -> Table:
    hints.limit.check_rows(name, text.count("\n"), "lines")
    if hints.has_one_text_per_line(name, text):
        return from_lines(text, name, hints, is_first_block=True)
    json_start = _JSON_START.match(text)
    if not json_start:
        return only_data_rows(read_delimited(text, name, hints))
    hints.limit.check_json(name, text)
    if json_start["array"]:
        return _read_json_array(text[json_start.start("array") :], name, hints)
    if hints.tolerant:
        records, faults = read_json_lines(text)
        return replace(from_records(records, name, limit=hints.limit), faults=faults)
    return from_records(read_json_lines_strictly(text, name), name, limit=hints.limit)


def from_lines(text: str, name: str, hints: ReadHints, is_first_block: bool) -> Table:
    """One column, `text`, with a cell for each line. A first line that names the model's own column is left out."""
    lines = [line for line in text.split("\n") if line.strip()]
    if is_first_block and lines and hints.names and match_name(lines[0], [hints.text_column]):
        lines = lines[1:]
    return Table(name, ["text"], [pa.array(lines, pa.large_string())], has_header=False)


def _read_json_array(text: str, name: str, hints: ReadHints) -> Table:
    try:
        records = json.loads(text.rstrip().removesuffix("```"))
        return from_records(records, name, as_rows=hints.as_rows, limit=hints.limit)
    except (ValueError, RecursionError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} is not valid JSON: {error}.") from None
