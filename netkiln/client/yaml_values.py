"""Parses the YAML of a spec, within limits that keep a small text from becoming a huge value."""

from typing import Any

import yaml

from netkiln.errors import InvalidInput
from netkiln.specs.overrides import MAX_DEPTH

MAX_SPEC_BYTES = 1 << 20
# With each alias counted as all that it stands for. Weights for 10,000 classes take 20,000.
MAX_VALUES = 100_000


def parse_yaml(text: str | bytes, name: str) -> Any:
    name = name[:200]
    if len(text) > MAX_SPEC_BYTES:
        raise InvalidInput("BAD_SPEC", f"{name} has more than {MAX_SPEC_BYTES:,} bytes, which is too long for a spec.")
    try:
        _check_extent(text, name)
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError) as error:  # A date such as 2024-13-01 raises ValueError.
        on_one_line = " ".join(str(error).split())
        raise InvalidInput("BAD_SPEC", f"{name} is not valid YAML: {on_one_line}") from None


def _check_extent(text: str | bytes, name: str) -> None:
    """Goes through the parser's events, which takes no recursion and expands no alias."""
    value_count = 0
    # For each list or mapping that is open: its anchor, and the count of values before it.
    open_collections: list[tuple[str | None, int]] = []
    values_by_anchor: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            values_by_anchor[event.anchor] = MAX_VALUES  # An alias to it from inside would make it endless.
            value_count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_before = open_collections.pop()
            values_by_anchor[anchor] = value_count - count_before
        elif isinstance(event, yaml.AliasEvent):
            value_count += values_by_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            value_count += 1
        if len(open_collections) > MAX_DEPTH:
            raise InvalidInput("BAD_SPEC", f"{name} is nested more than {MAX_DEPTH} levels deep, which no spec is.")
        if value_count > MAX_VALUES:
            raise InvalidInput("BAD_SPEC", f"{name} stands for more than {MAX_VALUES:,} values, which no spec has.")
