"""Overrides single keys of a spec, as `--set KEY=VALUE` does."""

from collections.abc import Mapping
from typing import Any

from netkiln.errors import InvalidInput

# Far deeper than any spec, and far from the depth at which Python's recursion fails.
MAX_DEPTH = 32


def with_settings(values: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A copy of a spec's `values` with `settings` applied. A key may be a dotted path, such as "network.hidden"."""
    for key in sorted(settings):  # Sorting applies "network" before "network.hidden", which it would overwrite.
        path = key.split(".")
        if len(path) > MAX_DEPTH:
            raise InvalidInput("BAD_SPEC", f"The key {key[:80]!r} has more than {MAX_DEPTH} parts, which no key has.")
        values = _with_value_at(values, path, settings[key])
    return values


def _with_value_at(values: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if isinstance(values, str):  # `network: mlp` is short for `network: {kind: mlp}`.
        values = {"kind": values}
    elif not isinstance(values, Mapping):
        values = {}
    key, *rest_of_path = path
    return {**values, key: _with_value_at(values.get(key), rest_of_path, value)}
