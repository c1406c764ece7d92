"""Finds a column by name, as loosely as people write names, or by position."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from netkiln.errors import InvalidInput, listing


@lru_cache(1 << 15)
def plain_name(name: str) -> str:
    """`Sale Price`, `sale_price` and `SalePrice` are one name."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_named_as_key(name: str) -> bool:
    """Such as id, store_id or userId."""
    return bool(re.search(r"(?i:(^|[ _.-])id$)|[a-z]I[dD]$", name))


def is_named_as_id(name: str) -> bool:
    return is_named_as_key(name) or bool(
        re.fullmatch(r"(?i)no|nr|index|idx|row|uuid|unnamed: 0|__index_level_0__", name)
    )


def match_names(wanted: Sequence[str], names: Sequence[str]) -> list[str | None]:
    if (exact := set(names)).issuperset(wanted):
        return list(wanted)
    alike: dict[str, str | None] = {}
    for name in names:
        alike[plain_name(name)] = None if plain_name(name) in alike else name
    return [one if one in exact else alike.get(plain_name(one)) for one in wanted]


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    return wanted if wanted in names else match_names([wanted], names)[0]


def find_column(wanted: str, names: Sequence[str], file: str, key: str) -> str:
    """`wanted` is a name, or a position from 1. `key` is the spec's key that gave it."""
    if name := match_name(wanted, names):
        return name
    if re.fullmatch(r"[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise InvalidInput(
        "NO_SUCH_COLUMN", f"{file} has no column {wanted[:80]!r}. Set {key} to one of: {listing(names, 30)}."
    )
