"""Converts between protobuf messages and plain values, as people write them in YAML and read them in JSON.

It differs from protobuf's own JSON mapping in three ways:

- 64-bit integers stay numbers, and do not become strings.
- A message whose only field is the list `values` becomes that list.
- A message with a oneof called `kind` becomes the fields of the member that is set, plus `"kind": member_name`.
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
    """Converts a message to plain values. Optional fields that are not set are left out."""
    descriptor = message.DESCRIPTOR
    if isinstance(message, Timestamp):
        return message.ToJsonString()
    if isinstance(message, Struct | Value):
        # These store every number as a float. A round trip through JSON turns the whole ones back into integers.
        return json.loads(json.dumps(MessageToDict(message)), parse_float=_int_if_whole)
    if list(descriptor.fields_by_name) == ["values"]:
        return _field_value(descriptor.fields[0], getattr(message, "values"))  # noqa: B009
    if "kind" in descriptor.oneofs_by_name:
        kind = message.WhichOneof("kind")
        return {"kind": kind, **to_dict(getattr(message, kind))} if kind else {}
    return {
        field.name: _field_value(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _int_if_whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _field_value(field: Any, value: Any) -> Any:
    if isinstance(value, Message):
        return to_dict(value)
    if isinstance(value, Mapping):
        return dict(sorted(value.items()))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    is_repeated = not isinstance(value, str | int | float)
    if is_repeated:
        return [_field_value(field, item) for item in value]
    if field.type == FieldDescriptor.TYPE_ENUM:
        return field.enum_type.values_by_number[value].name
    return value


def fill(message: M, values: Any) -> M:
    """Sets a message's fields from plain values: the reverse of `to_dict`. The values must already be validated."""
    message.SetInParent()  # Marks the message as present even if `values` is empty.
    if isinstance(message, Struct):
        message.update(values)
        return message
    if isinstance(values, list | tuple):
        values = {"values": values}
    elif "kind" in message.DESCRIPTOR.oneofs_by_name:
        member_fields = {key: value for key, value in values.items() if key != "kind"}
        values = {values["kind"]: member_fields}
    for name, value in values.items():
        _set_field(message, name, value)
    return message


def _set_field(message: Message, name: str, value: Any) -> None:
    field = getattr(message, name)
    if isinstance(field, Message):
        fill(field, value)
    elif isinstance(value, Mapping):
        field.update(value)
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, Mapping):
                fill(field.add(), item)
            else:
                field.append(item)
    else:
        setattr(message, name, value)
