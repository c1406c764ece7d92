"""Converts between protobuf messages and plain values, as people write them in YAML and read them in JSON.

Unlike protobuf's JSON mapping, 64-bit integers stay numbers, a message that only wraps the list `values` is that list,
and one that only holds the oneof `kind` is the chosen member with its name under "kind".
"""

import base64
import json
from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

M = TypeVar("M", bound=Message)


def to_dict(message: Message) -> Any:
    """Fields that can be unset are left out when they are."""
    descriptor = message.DESCRIPTOR
    if isinstance(message, Timestamp):
        return message.ToJsonString()
    if isinstance(message, Struct | Value):  # Its numbers are all real.
        return json.loads(json.dumps(MessageToDict(message)), parse_float=_number)
    if list(descriptor.fields_by_name) == ["values"]:
        return _plain(descriptor.fields[0], getattr(message, "values"))  # noqa: B009
    if "kind" in descriptor.oneofs_by_name:
        kind = message.WhichOneof("kind")
        return {"kind": kind, **to_dict(getattr(message, kind))} if kind else {}
    return {
        field.name: _plain(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _plain(field: Any, value: Any) -> Any:
    if isinstance(value, Message):
        return to_dict(value)
    if isinstance(value, Mapping):
        return dict(sorted(value.items()))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, str | int | float):
        return [_plain(field, item) for item in value]
    if field.type == FieldDescriptor.TYPE_ENUM:
        return field.enum_type.values_by_number[value].name
    return value


def fill(message: M, values: Any) -> M:
    """The reverse of `to_dict`, for the values of a validated spec."""
    message.SetInParent()
    if isinstance(message, Struct):
        message.update(values)
        return message
    if isinstance(values, list | tuple):
        values = {"values": values}
    elif "kind" in message.DESCRIPTOR.oneofs_by_name:
        values = {values["kind"]: {key: value for key, value in values.items() if key != "kind"}}
    for name, value in values.items():
        current = getattr(message, name)
        if isinstance(current, Message):
            fill(current, value)
        elif isinstance(value, Mapping):
            current.update(value)
        elif isinstance(value, list | tuple):
            for item in value:
                fill(current.add(), item) if isinstance(item, Mapping) else current.append(item)
        else:
            setattr(message, name, value)
    return message
