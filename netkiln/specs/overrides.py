"""Single settings on top of a spec's values."""

from collections.abc import Mapping
from typing import Any


def with_settings(values: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A setting's key may be a path, such as "network.hidden"."""
    for key in sorted(settings):  # A key comes before the paths inside it.
        values = _with(values, key.split("."), settings[key])
    return values


def _with(values: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(values, Mapping):
        values = {"kind": values} if isinstance(values, str) else {}
    return {**values, path[0]: _with(values.get(path[0]), path[1:], value)}
