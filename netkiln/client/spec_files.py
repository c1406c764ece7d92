"""Builds a spec from a YAML file or a mapping, and from single settings on top."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from netkiln.errors import InvalidInput, unreadable
from netkiln.specs import TrainingSpec
from netkiln.v1 import specs_pb2


def build_spec(spec: Any, settings: Mapping[str, Any]) -> specs_pb2.TrainingSpec:
    return TrainingSpec.parse(merge_spec(spec, settings)).to_message(only_given=True)


def merge_spec(spec: Any, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """A setting's key may be a path, such as "network.hidden"."""
    if isinstance(spec, str | os.PathLike):
        try:
            spec = parse_yaml(Path(spec).expanduser().read_bytes(), os.fspath(spec))
        except OSError as error:
            raise unreadable(error) from None
    if not isinstance(values := spec or {}, Mapping):
        raise InvalidInput("BAD_SPEC", "A spec is a mapping, with lines such as `epochs: 5`.")
    for key in sorted(settings):  # A key comes before the paths inside it.
        values = _with(values, key.split("."), settings[key])
    return values


def parse_yaml(text: str | bytes, name: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InvalidInput("BAD_SPEC", f"{name} is not valid YAML: {' '.join(str(error).split())}") from None


def _with(values: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(values, Mapping):
        values = {"kind": values} if isinstance(values, str) else {}
    return {**values, path[0]: _with(values.get(path[0]), path[1:], value)}
