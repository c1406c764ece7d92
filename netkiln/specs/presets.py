"""Named specs, which presets.yaml holds."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def presets() -> dict[str, dict[str, Any]]:
    """The presets by name. Each has a description under `about`, and its spec's values under `spec`."""
    return dict(yaml.safe_load(files(__package__).joinpath("presets.yaml").read_text()))


def merge_over_preset(preset: Any, given: Any) -> Any:
    """Merges the values that the user gave over a preset's, key by key.

    The user's network replaces the preset's whole if it is of another kind, or has `channels` in place of `layers`.
    """
    if not (isinstance(preset, Mapping) and isinstance(given, Mapping)):
        return given
    changes_kind = "kind" in given and given["kind"] != preset.get("kind")
    replaces_layers = "channels" in given and "layers" in preset
    if changes_kind or replaces_layers:
        return given
    merged = dict(preset)
    for key, value in given.items():
        merged[key] = merge_over_preset(preset.get(key), value)
    return merged
