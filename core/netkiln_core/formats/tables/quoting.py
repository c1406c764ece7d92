"""Rewrites the quotes and padding of delimited text into the standard form, which is all that Arrow's parser reads.

Arrow would misread two things. It takes a quote after padding, as in `1, "a, b"`, for part of the cell. And after a
stray quote at the start of a cell, it takes all the rows up to the next quote for one cell.
"""

import re
from collections.abc import Callable
from io import StringIO
from itertools import islice

from netkiln_core.formats.tables.table import MAX_COLUMNS

QUOTED_CELL = r'"[^"]*+(?:""[^"]*+)*+"'


def _cell_start(delimiter: str) -> str:
    """A pattern that matches no characters, at the start of the text or after a line end or a delimiter."""
    return rf"(?<![^\n{re.escape(delimiter)}])"


def standard_quotes_pattern(delimiter: str) -> str:
    """Matches text in which every quote either encloses a whole cell or is inside a word, as in 5"."""
    boundary = rf"\n{re.escape(delimiter)}"
    content = r'[^"\n]*+' if delimiter == "\t" else '[^"]*+'
    whole_cell = rf'{_cell_start(delimiter)}"{content}(?:""{content})*+"(?![^\r{boundary}])'
    inside_word = rf'(?<=[^ {boundary}])"'
    return rf'[^"]*+(?:(?:{whole_cell}|{inside_word})[^"]*+)*+'


def closed_quotes_pattern(delimiter: str, quoted_cell: str = QUOTED_CELL) -> str:
    """Matches text up to the first cell that starts with a quote and is not a `quoted_cell`, or else all of it."""
    padded_start = rf"{_cell_start(delimiter)} *+"
    other_text = rf'(?!{padded_start}")(?:[^" ]++|.)'
    return rf"(?s:{padded_start}{quoted_cell}|{other_text})*+"


def has_standard_quotes(text: str, delimiter: str) -> bool:
    return '"' not in text or bool(re.fullmatch(standard_quotes_pattern(delimiter), text))


def has_padding(text: str, delimiter: str) -> bool:
    """Whether a cell may start with spaces. Between tabs, spaces are part of the cell."""
    return delimiter != "\t" and (f"{delimiter} " in text or "\n " in text or text.startswith(" "))


def standardise(text: str, delimiter: str) -> str:
    """The same cells on the same lines, with no padding before a cell and no stray quote at the start of one."""
    if not _has_stray_quote(text, delimiter):
        return _without_padding(text, delimiter)

    def standardise_line(line: re.Match[str]) -> str:
        if not _has_stray_quote(line[0], delimiter):
            return _without_padding(line[0], delimiter)
        cells = line[0].split(delimiter)
        if delimiter != "\t":
            cells = [cell.lstrip(" ") for cell in cells]
        return delimiter.join(_quoted(cell) if '"' in cell else cell for cell in cells)

    # Where quotes cannot be trusted, only those that pair up within one line enclose a cell.
    return _substitute(r"[^\n]+", standardise_line, text)


def with_single_spaces(text: str) -> str:
    """For columns that are aligned with spaces or tabs. Arrow would read an empty cell between every two spaces."""

    def collapse(line: re.Match[str]) -> str:
        stripped = line[0].replace("\t", " ").strip(" ")
        if "  " not in stripped:
            return stripped
        cells = re.finditer(rf"{QUOTED_CELL}(?![^ ])|[^ ]+", stripped)
        return " ".join(cell[0] for cell in islice(cells, MAX_COLUMNS + 1))  # No table can take a longer line.

    return _substitute(r"[^\n]+", collapse, text)


def _has_stray_quote(text: str, delimiter: str) -> bool:
    """Whether some cell starts with a quote and does not end with one."""
    if '"' not in text:
        return False
    quoted_cell = QUOTED_CELL
    if delimiter == "\t":
        # TSV files are seldom quoted, so a "cell" that spans both lines and tabs is more likely two stray quotes.
        quoted_cell = r'"(?:(?:[^"\t]++|"")*+|(?:[^"\n]++|"")*+)"'
    cell_end = rf" *(?![^\n{re.escape(delimiter)}])"
    return not re.fullmatch(closed_quotes_pattern(delimiter, quoted_cell + cell_end), text)


def _without_padding(text: str, delimiter: str) -> str:
    if not has_padding(text, delimiter):
        return text
    # Quoted cells are matched too, so that the spaces inside them are passed over.
    pattern = rf"{_cell_start(delimiter)}(?: *+(?P<quoted>{QUOTED_CELL})| +)"
    return _substitute(pattern, lambda match: match["quoted"] or "", text)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


def _substitute(pattern: str, replacement: Callable[[re.Match[str]], str], text: str) -> str:
    """Like `re.sub`, which keeps every piece until the end, and so takes many times the memory of a large text."""
    if all(replacement(match) == match[0] for match in re.finditer(pattern, text)):
        return text
    result = StringIO()
    copied_to = 0
    for match in re.finditer(pattern, text):
        result.write(text[copied_to : match.start()] + replacement(match))
        copied_to = match.end()
    result.write(text[copied_to:])
    return result.getvalue()
