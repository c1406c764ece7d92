"""The one table reader, for training, evaluation and prediction alike."""

import json
import re
from dataclasses import replace

import pyarrow as pa

from netkiln.errors import InvalidInput
from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.tables.delimited import read_delimited
from netkiln_core.formats.tables.hints import NO_HINTS, Hints
from netkiln_core.formats.tables.records import from_records, json_lines, numbered_json_lines, strictly
from netkiln_core.formats.tables.table import Table
from netkiln_core.formats.tables.totals import only_data_rows

_JSON_START = re.compile(r'(?:\s*+(?://|#|```)[^\n]*+)*+\s*+(\[\s*+)?\{\s*["}]')


def is_json(text: str) -> bool:
    return bool(_JSON_START.match(text))


def read_text(text: str, name: str, hints: Hints = NO_HINTS) -> Table:
    if hints.has_one_text_per_line(name, text):
        return from_lines(text, name, hints, is_first=True)
    if not (start := _JSON_START.match(text)):
        return only_data_rows(read_delimited(text, name, hints))
    if not start[1] and hints.tolerant:
        records, faults = json_lines(text)
        return replace(from_records(records, name), faults=faults)
    if not start[1]:
        return from_records(strictly(numbered_json_lines(text), name), name)
    try:
        return from_records(
            json.loads(text[start.start(1) :].rstrip().removesuffix("```")), name, as_rows=hints.as_rows
        )
    except (ValueError, RecursionError) as error:
        raise InvalidInput("BAD_TABLE", f"{name} is not valid JSON: {error}.") from None


def from_lines(text: str, name: str, hints: Hints, is_first: bool) -> Table:
    """One column, `text`, with a cell for each line. A first line that names the model's own column is left out."""
    lines = [line for line in text.split("\n") if line.strip()]
    if is_first and lines and hints.names and match_name(lines[0], [hints.text_column]):
        lines = lines[1:]
    return Table(name, ["text"], [pa.array(lines, pa.large_string())], has_header=False)
