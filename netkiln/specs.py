"""The training spec: the one place that holds its ranges and defaults. specs.proto mirrors it for the wire.

A field that is None is chosen by the worker, from the data's size and the device.
"""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from google.protobuf.message import Message
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from netkiln import messages
from netkiln.errors import InvalidInput
from netkiln.v1 import specs_pb2

Count = Annotated[int, Field(gt=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, lt=1)]
Sizes = Annotated[tuple[Count, ...], BeforeValidator(lambda v: [v] if isinstance(v, int) else v), Field(max_length=64)]
ColumnName = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)]
Columns = Annotated[tuple[ColumnName, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int) else v)]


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

    def filled(self, **choices: Any) -> Self:
        """A copy in which `choices` stand for the fields that are None or empty."""
        return self.model_copy(
            update={key: value for key, value in choices.items() if getattr(self, key) in (None, ())}
        )


class Mlp(Spec):
    kind: Literal["mlp"] = "mlp"
    hidden: Sizes = (512, 256)
    """Units in each hidden layer; empty gives softmax regression."""
    dropout: Share = 0
    """The probability of dropping a hidden unit."""


class Cnn(Spec):
    kind: Literal["cnn"] = "cnn"
    channels: Annotated[Sizes, Field(min_length=1)] | None = None
    """Channels in each stage. Each stage halves the image, unless it is already small."""
    depth: Annotated[int, Field(ge=1, le=16)] = 2
    """Convolutions in each stage after the first, which has one."""
    dropout: Share = 0
    """The probability of dropping an input of the last layer."""


class Rnn(Spec):
    kind: Literal["lstm", "gru", "rnn"] = "lstm"
    hidden: Count | None = None
    """Units in each layer, and in each direction."""
    layers: Annotated[int, Field(ge=1, le=16)] | None = None
    """How many layers are stacked."""
    embedding: Count | None = None
    """The width of a token's vector."""
    dropout: Share | None = None
    """The probability of dropping a layer's output."""
    bidirectional: bool | None = None
    """Reads the sequence backward too. Not for `generate`."""


Network = Annotated[
    Mlp | Cnn | Rnn, Field(discriminator="kind"), BeforeValidator(lambda v: {"kind": v} if isinstance(v, str) else v)
]


class Augmentation(Spec):
    rotate_degrees: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest rotation, either way."""
    scale: Share | None = None
    """The largest change of size, as a share."""
    shift: Share | None = None
    """The largest move along each axis, as a share of the image's side."""
    flip: bool = False
    """Mirrors half of the images left to right. Right for most photographs, wrong for writing."""


class TrainingSpec(Spec):
    task: Literal["classify", "regress", "generate", "forecast"] | None = None
    """What the model does."""
    network: Network | None = None
    """`mlp` or `cnn` for images, and `lstm`, `gru` or `rnn` otherwise; or a mapping with that as its `kind`."""
    epochs: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """Passes over the training rows."""
    batch_size: Count | None = None
    """Rows in one optimiser step."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """AdamW's peak learning rate. It rises for the first 15% of the steps and then falls to zero."""
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    """AdamW's decoupled weight decay."""
    label_smoothing: Share | None = None
    """The share of each target spread evenly over all classes."""
    validation_fraction: Share | None = None
    """The share held out for validation: of each class, of a text, or at the end of a series. 0 trains on every row."""
    augmentation: Augmentation | None = None
    """Random warps of the training images; set its three sizes to 0 for none."""
    image_shape: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}x[1-9][0-9]{0,3}(x[13])?$")] | None = None
    """HEIGHTxWIDTH or HEIGHTxWIDTHxCHANNELS: the size that image files are scaled to, or the shape of flat rows."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the split, the initial weights, the order of rows and the augmentation."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train; `auto` takes a GPU if the worker has one."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` mixes in bf16 where the processor has instructions for it."""
    target: Columns = ()
    """The columns to predict, each by name or by position from 1. Only `forecast` takes several."""
    inputs: Columns = ()
    """The columns to predict from: the text column, or a series' other numbers. Found if left out."""
    time_column: Columns = ()
    """The column that orders a series; or its year, month, day and hour columns. Found if left out."""
    series_column: ColumnName | None = None
    """The column that says which series a row belongs to."""
    horizon: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How many steps ahead to forecast; 1 if left out."""
    window: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Steps of history for `forecast`; tokens of a text that are read; or, for `generate`, tokens in one step."""
    tokens: Literal["characters", "subwords"] | None = None
    """What text is cut into."""
    vocabulary_size: Annotated[int, Field(ge=257, le=200_000)] | None = None
    """The most subwords to learn."""
    clip_norm: Annotated[float, Field(ge=0)] | None = None
    """The gradient is scaled down to this length; 0 leaves it alone."""
    patience: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Keeps the weights that did best on validation, and stops after so many epochs without better. 0 is off."""

    @classmethod
    def parse(cls, values: Mapping[str, Any] | Message) -> Self:
        try:
            return cls.model_validate(messages.to_dict(values) if isinstance(values, Message) else values)
        except ValidationError as error:
            raise InvalidInput("BAD_SPEC", " ".join(map(_describe, error.errors()))) from None

    def to_message(self, *, only_given: bool = False) -> specs_pb2.TrainingSpec:
        values = self.model_dump(exclude_none=True, exclude_unset=only_given)
        return messages.fill(specs_pb2.TrainingSpec(), values)


def _describe(error: Any) -> str:
    path = ".".join(["spec", *map(str, error["loc"])])
    if error["type"] == "value_error":
        return f"{path}: {error['ctx']['error']}"
    if error["type"] == "union_tag_not_found":
        return f"{path}: say which kind it is, for example with {path.removeprefix('spec.')}.kind=mlp."
    if error["type"] == "string_pattern_mismatch":
        return f"{path}: write it like 28x28 or 32x32x3, not {error['input']!r}."
    return f"{path}: {error['msg']}, not {error['input']!r}."
