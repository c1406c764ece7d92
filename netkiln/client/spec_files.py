"""Builds a spec from a YAML file or a mapping, and from single settings on top."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.struct_pb2 import ListValue

from netkiln.errors import InvalidInput, unreadable
from netkiln.specs import TrainingSpec
from netkiln.specs.overrides import with_settings
from netkiln.v1 import specs_pb2
from netkiln.v1.jobs_pb2 import Axis


def build_spec(spec: Any, settings: Mapping[str, Any]) -> specs_pb2.TrainingSpec:
    return TrainingSpec.parse(merge_spec(spec, settings)).to_message(only_given=True)


def merge_spec(spec: Any, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(spec, str | os.PathLike):
        try:
            spec = parse_yaml(Path(spec).expanduser().read_bytes(), os.fspath(spec))
        except OSError as error:
            raise unreadable(error) from None
    if not isinstance(values := spec or {}, Mapping):
        raise InvalidInput("BAD_SPEC", "A spec is a mapping, with lines such as `epochs: 5`.")
    return with_settings(values, settings)


def parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InvalidInput("BAD_SPEC", f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def axis(key: str, choices: Any) -> Axis:
    """From a list of values, a (low, high) pair, or the CLI's "A,B,C" or "LOW..HIGH"."""
    if isinstance(choices, str):
        bounds = re.fullmatch(r"(-?[0-9.e-]+?)\.\.(-?[0-9.e-]+)", choices.strip())
        choices = parse_yaml(f"[{', '.join(bounds.groups()) if bounds else choices}]", key)
        choices = [float(one) if re.fullmatch(r"[0-9]+e-?[0-9]+", str(one)) else one for one in choices]  # YAML's gap.
        choices = tuple(choices) if bounds else choices
    try:
        if isinstance(choices, tuple) and len(choices) == 2:
            return Axis(key=key, low=choices[0], high=choices[1], whole=all(type(one) is int for one in choices))
        (values := ListValue()).extend(choices)
        return Axis(key=key, values=values.values)
    except (TypeError, ValueError):
        raise InvalidInput("BAD_SPEC", f"{key} must vary over a list of values, or a pair of numbers.") from None
