"""Builds a spec from a YAML file or a mapping with single settings on top, and the axes of a sweep."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf.struct_pb2 import ListValue

from netkiln.client.yaml_values import MAX_SPEC_BYTES, parse_yaml
from netkiln.errors import InvalidInput, unreadable
from netkiln.specs import TrainingSpec
from netkiln.specs.overrides import with_settings
from netkiln.v1 import specs_pb2
from netkiln.v1.jobs_pb2 import Axis


def build_spec(spec: Any, settings: Mapping[str, Any]) -> specs_pb2.TrainingSpec:
    """Validates a spec and returns it as a message. The message holds only the keys that the user gave."""
    return TrainingSpec.parse(merge_spec(spec, settings)).to_message(only_given=True)


def merge_spec(spec: Any, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Applies `settings` to `spec`, which is a mapping, the path of a YAML file, or None. Nothing is validated yet."""
    if isinstance(spec, str | os.PathLike):
        try:
            with Path(spec).expanduser().open("rb") as file:
                spec = parse_yaml(file.read(MAX_SPEC_BYTES + 1), os.fspath(spec))
        except OSError as error:
            raise unreadable(error) from None
    values = spec or {}
    if not isinstance(values, Mapping):
        raise InvalidInput("BAD_SPEC", "A spec is a mapping, with lines such as `epochs: 5`.")
    return with_settings(values, settings)


def axis(key: str, choices: Any) -> Axis:
    """One axis of a sweep, from a list of values, a (low, high) tuple, or the CLI's "A,B,C" or "LOW..HIGH"."""
    if isinstance(choices, str):
        choices = _parse_choices(key, choices)
    try:
        if isinstance(choices, tuple) and len(choices) == 2:
            low, high = choices
            return Axis(key=key, low=low, high=high, whole=type(low) is int and type(high) is int)
        values = ListValue()
        values.extend(choices)
        return Axis(key=key, values=values.values)
    except (TypeError, ValueError):
        raise InvalidInput("BAD_SPEC", f"{key} must vary over a list of values, or a pair of numbers.") from None


def _parse_choices(key: str, text: str) -> list[Any] | tuple[Any, ...]:
    """Parses "LOW..HIGH" as a tuple, and "A,B,C" as a list."""
    bounds = re.fullmatch(r"(-?[0-9.e-]+?)\.\.(-?[0-9.e-]+)", text.strip())
    if bounds:
        return tuple(_parse_list(key, f"{bounds[1]}, {bounds[2]}"))
    return _parse_list(key, text)


def _parse_list(key: str, text: str) -> list[Any]:
    values = parse_yaml(f"[{text}]", key)
    # YAML reads a number such as 1e-3 as a string, because it has no decimal point.
    return [float(value) if re.fullmatch(r"[0-9]+e-?[0-9]+", str(value)) else value for value in values]
