"""What is known of a table before it is read."""

from collections.abc import Sequence
from typing import NamedTuple

from netkiln_core.formats.tables.limits import JOB_LIMIT, TableLimit


class ReadHints(NamedTuple):
    names: Sequence[str] = ()
    """The column names in the training file's header. A first row that mostly has these names is a header."""
    headerless: bool = False
    """Whether the training file had no header."""
    tolerant: bool = False
    """Whether a line that cannot be read fails only its own row, and not the whole file."""
    text_column: str = ""
    """The input column, if the model reads text."""
    as_rows: bool = False
    """Whether the file only carries rows that were sent separately, and so must not affect how others are read."""
    limit: TableLimit = JOB_LIMIT

    def has_one_text_per_line(self, file_name: str, start: str) -> bool:
        """True of a .txt file without tabs, if the model reads text. `start` is the beginning of the file."""
        is_txt = ".txt" in file_name.lower()[-8:]  # Also when compressed, as in .txt.gz.
        return bool(self.text_column) and is_txt and "\t" not in start[: 1 << 16]


NO_HINTS = ReadHints()
