"""Finds a column by name, as loosely as people write names, or by position."""

import re
import unicodedata
from collections.abc import Sequence

from netkiln.errors import InvalidInput, listing


def plain_name(name: str) -> str:
    """`Sale Price`, `sale_price` and `SalePrice` are one name."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if plain_name(name) == plain_name(wanted)]
    return alike[0] if len(alike) == 1 else None


def find_column(wanted: str, names: Sequence[str], file: str, key: str) -> str:
    """`wanted` is a name, or a position from 1. `key` is the spec's key that gave it."""
    if name := match_name(wanted, names):
        return name
    if re.fullmatch(r"[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InvalidInput(
        "NO_SUCH_COLUMN", f"{file} has no column {wanted[:80]!r}. Set {key} to one of: {listing(names, 30)}."
    )
