"""What every part of a spec shares: unknown keys are named, and what is left open can be filled in."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from google.protobuf.message import Message
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from netkiln.errors import InvalidInput
from netkiln.protocol import messages

Count = Annotated[int, Field(gt=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v)]


def short_for(key: str) -> BeforeValidator:
    """Lets a lone value stand for a mapping of `key` to it."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | int) else value)


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(cls.model_fields)}."
                raise ValueError(f"there is no key {key!r}. {hint}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any] | Message) -> Self:
        try:
            return cls.model_validate(messages.to_dict(values) if isinstance(values, Message) else values)
        except ValidationError as error:
            raise InvalidInput("BAD_SPEC", " ".join(map(_describe, error.errors()))) from None

    def is_open(self, key: str) -> bool:
        """An empty list is a choice, unless it is the default."""
        value = getattr(self, key)
        return value is None or (value in ((), {}) and value == type(self).model_fields[key].default)

    def filled(self, **choices: Any) -> Self:
        """A copy in which `choices` stand for the fields that are open."""
        return self.but(**{key: value for key, value in choices.items() if self.is_open(key)})

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def _describe(error: Any) -> str:
    path = ".".join(["spec", *map(str, error["loc"])])
    if error["type"] == "value_error":
        return f"{path}: {error['ctx']['error']}"
    if error["type"] == "union_tag_not_found":
        return f"{path}: give its kind or one of its keys, or leave it out."
    if error["type"] == "string_pattern_mismatch":
        return f"{path}: write it like 28x28 or 32x32x3, not {error['input']!r}."
    return f"{path}: {error['msg']}, not {error['input']!r}."
