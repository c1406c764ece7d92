"""What is known of a table before it is read."""

from collections.abc import Sequence
from typing import NamedTuple


class Hints(NamedTuple):
    names: Sequence[str] = ()
    """Those in the training file's header. A row that has them is a header."""
    headerless: bool = False
    """The training file had no header."""
    tolerant: bool = False
    """A line that cannot be read is a fault of its row, and not of the file."""
    text_column: str = ""
    """The column of a model that reads text. For such a model, a .txt file without tabs has a text on each line."""
    as_rows: bool = False
    """The file only carries separate rows, which must not affect each other."""

    def has_one_text_per_line(self, file_name: str, start: str) -> bool:
        is_txt = ".txt" in file_name.lower()[-8:]  # Also when compressed, as in .txt.gz.
        return bool(self.text_column) and is_txt and "\t" not in start[: 1 << 16]


NO_HINTS = Hints()
