"""Finds a column by name, as loosely as people write names, or by position."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from netkiln.errors import InvalidInput, quoted_list


@lru_cache(1 << 15)
def normalised_name(name: str) -> str:
    """The form in which names are compared. It is the same for `Sale Price`, `sale_price` and `SalePrice`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_named_as_key(name: str) -> bool:
    """Whether the name ends in the word id, as store_id and userId do. The values of such a column may repeat."""
    return bool(re.search(r"(?i:(^|[ _.-])id$)|[a-z]I[dD]$", name))


def is_named_as_id(name: str) -> bool:
    """Whether it is the name of a key, or one that people and pandas give to row numbers."""
    is_row_number = re.fullmatch(r"(?i)no|nr|index|idx|row|uuid|unnamed: 0|__index_level_0__", name)
    return is_named_as_key(name) or bool(is_row_number)


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """For each wanted name: the same one among `names`, or the only one with its `normalised_name`, or None."""
    exact_names = set(names)
    if exact_names.issuperset(wanted):
        return list(wanted)
    by_plain_name: dict[str, str | None] = {}
    for name in names:
        is_ambiguous = normalised_name(name) in by_plain_name
        by_plain_name[normalised_name(name)] = None if is_ambiguous else name
    return [name if name in exact_names else by_plain_name.get(normalised_name(name)) for name in wanted]


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    return wanted if wanted in names else match_names([wanted], names)[0]


def find_column(wanted: str, names: Sequence[str], file: str, key: str) -> str:
    """`wanted` is a name, or a position from 1. `key` is the spec's key that gave it."""
    if name := match_name(wanted, names):
        return name
    if re.fullmatch(r"[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InvalidInput(
        "NO_SUCH_COLUMN", f"{file} has no column {wanted[:80]!r}. Set {key} to one of: {quoted_list(names, 30)}."
    )
