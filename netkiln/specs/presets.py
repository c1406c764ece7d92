"""Named specs, which presets.yaml holds."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def presets() -> dict[str, dict[str, Any]]:
    """Each has `about` and `spec`."""
    return dict(yaml.safe_load(files(__package__).joinpath("presets.yaml").read_text()))


def merge_over_preset(under: Any, over: Any) -> Any:
    """Mappings merge key by key, unless they describe networks of different kinds or forms."""
    if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
        return over
    if over.get("kind", under.get("kind")) != under.get("kind") or ("channels" in over and "layers" in under):
        return over
    return {**under, **{key: merge_over_preset(under.get(key), value) for key, value in over.items()}}
