"""The base class of every part of a spec, and the field types that the parts share."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from google.protobuf.message import Message
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from netkiln.errors import InvalidInput
from netkiln.protocol import messages


def _number_as_text(value: Any) -> Any:
    """YAML reads a label or column name such as 7 as a number."""
    return str(value) if type(value) in (int, float) else value


Count = Annotated[int, Field(gt=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, BeforeValidator(_number_as_text)]


def shorthand_for(key: str) -> BeforeValidator:
    """Accepts a lone value as shorthand for `{key: value}`, so that `ensemble: 5` means `ensemble: {size: 5}`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | int) else value)


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        """Unlike pydantic's own check, this suggests the key that was probably meant."""
        if not isinstance(values, Mapping):
            return values
        for key in values:
            if key not in cls.model_fields:
                similar = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean {similar[0]!r}?" if similar else f"The keys are: {', '.join(cls.model_fields)}."
                raise ValueError(f"there is no key {key!r}. {hint}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any] | Message) -> Self:
        """Validates a mapping or a protobuf message. Each mistake is reported with the path of its key."""
        if isinstance(values, Message):
            values = messages.to_dict(values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InvalidInput("BAD_SPEC", " ".join(map(_describe, error.errors()))) from None

    def is_unset(self, key: str) -> bool:
        """Whether a field is unset. An empty value, as in `hidden: []`, counts as unset only if it is the default."""
        value = getattr(self, key)
        if value is None:
            return True
        is_empty = value in ((), {})
        return is_empty and bool(value == type(self).model_fields[key].default)

    def with_defaults(self, **choices: Any) -> Self:
        """A copy in which each unset field takes its value from `choices`. Fields that are set keep their values."""
        return self.replace(**{key: value for key, value in choices.items() if self.is_unset(key)})

    def replace(self, **changes: Any) -> Self:
        """A copy with `changes` applied. They are not validated."""
        return self.model_copy(update=changes)


def _describe(error: Any) -> str:
    """Words one of pydantic's validation errors for the user."""
    path = ".".join(["spec", *map(str, error["loc"])])
    if error["type"] == "value_error":
        return f"{path}: {error['ctx']['error']}"
    if error["type"] == "union_tag_not_found":
        return f"{path}: give its kind or one of its keys, or leave it out."
    if error["type"] == "string_pattern_mismatch":
        return f"{path}: write it like 28x28 or 32x32x3, not {error['input']!r}."
    return f"{path}: {error['msg']}, not {error['input']!r}."
