"""The kinds of network."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from netkiln.specs.base import Count, Share, Spec, shorthand_for

Sizes = Annotated[tuple[Count, ...], BeforeValidator(lambda v: [v] if isinstance(v, int) else v), Field(max_length=256)]
Activation = Literal["relu", "tanh", "sigmoid", "softplus", "gelu"]
_WINDOW = {"kernel", "stride", "padding"}
_LAYER_KEYS = {
    "convolution": {"size", *_WINDOW, "unit_biases"},
    "local": {"size", *_WINDOW},
    "max_pool": {"kernel", "stride"},
    "mean_pool": {"kernel", "stride"},
    "batch_norm": set(),
    "dropout": {"rate"},
    "residual": {"size", "stride"},
    "dense": {"size"},
}


class Mlp(Spec):
    kind: Literal["mlp"] = "mlp"
    hidden: Sizes | None = None
    """Units in each hidden layer; `[]` gives linear, logistic or softmax regression."""
    activation: Activation = "relu"
    """`relu`, `tanh`, `sigmoid`, `softplus` or `gelu`."""
    dropout: Share | None = None
    """The probability of dropping a hidden unit."""
    bins: Annotated[int, Field(ge=0, le=1024)] | None = None
    """For a table: each number becomes a learnt vector, linear between so many quantiles. 0 takes it as it is."""


class Perceptron(Spec):
    """Hard-threshold units, which learn from their mistakes alone."""

    kind: Literal["perceptron"] = "perceptron"


class Layer(Spec):
    type: Literal["convolution", "local", "max_pool", "mean_pool", "batch_norm", "dropout", "residual", "dense"]
    """`convolution`, `local` (no weight is shared), `max_pool`, `mean_pool`, `batch_norm`, `dropout`, `residual` (two
    3x3 convolutions with batch norm, and a shortcut) or `dense`."""
    size: Count | None = None
    """The channels, or a dense layer's units. A residual block keeps its input's if this is left out."""
    kernel: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The side of a field: 3 if left out, and 2 for pooling."""
    stride: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """How far a field moves: 1 if left out, and the kernel for pooling."""
    padding: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Zeros added on each side: half the kernel if left out."""
    rate: Share | None = None
    """The probability of dropping: 0.5 if left out."""
    unit_biases: bool | None = None
    """Gives a convolution one bias for each unit, not for each channel."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in sorted(self.model_dump(exclude_none=True).keys() - {"type", *_LAYER_KEYS[self.type]}):
            raise ValueError(f"{key} has no meaning for {self.type}. Leave it out.")
        if self.type in ("convolution", "local", "dense") and not self.size:
            raise ValueError(f"a {self.type} layer needs its size.")
        return self


class Cnn(Spec):
    kind: Literal["cnn"] = "cnn"
    channels: Annotated[Sizes, Field(min_length=1)] | None = None
    """Channels in each stage. Each stage halves the image, unless it is already small."""
    depth: Annotated[int, Field(ge=1, le=16)] = 2
    """Convolutions in each stage after the first, which has one."""
    layers: (
        Annotated[tuple[Annotated[Layer, shorthand_for("type")], ...], Field(min_length=1, max_length=256)] | None
    ) = None
    """The layers one by one, in place of stages. The dense layer that gives the outputs is added."""
    activation: Activation = "relu"
    """As for `mlp`. It follows each layer that has weights, or the batch norm after that."""
    dropout: Share = 0
    """The probability of dropping an input of the last layer."""

    @model_validator(mode="after")
    def _check_one_form(self) -> Self:
        if self.channels and self.layers:
            raise ValueError("give either channels or layers.")
        return self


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
    naive_bayes: bool | None = None
    """For classifying texts: adds naive Bayes scores to the network's. It is on only if the spec has no network."""


class Factors(Spec):
    kind: Literal["factors"] = "factors"
    size: Annotated[int, Field(ge=1, le=4096)] = 64
    """The length of each user's and item's vector."""
    penalty: Annotated[float, Field(ge=0)] = 0.12
    """The L2 penalty on the two vectors of each rating, in standard units."""
    bias_penalty: Annotated[float, Field(ge=0)] = 0.03
    """The same for its two biases."""


class AutoNetwork(BaseModel):
    """Keys without a kind. They are checked once the data has shown which kind is the default."""

    model_config = ConfigDict(frozen=True, extra="allow")
    kind: Literal["auto"] = "auto"

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        known = {key for network in (Mlp, Cnn, Rnn, Factors) for key in network.model_fields}
        if unknown := self.keys.keys() - known:
            raise ValueError(f"there is no key {min(unknown)!r}. The keys are: {', '.join(sorted(known))}.")
        return self

    @property
    def keys(self) -> dict[str, Any]:
        return self.model_extra or {}


def _with_kind(value: Any) -> Any:
    """A lone name is the kind. Without a kind, a list of sizes or layers shows it, or else the data will."""
    if isinstance(value, Mapping) and "kind" not in value:
        for key, kind in {"hidden": "mlp", "channels": "cnn", "layers": "cnn"}.items():
            if isinstance(value.get(key), list | tuple):
                return {"kind": kind, **value}
        return {"kind": "auto", **value} if value else value
    return {"kind": value} if isinstance(value, str) else value


Network = Annotated[
    Mlp | Perceptron | Cnn | Rnn | Factors | AutoNetwork, Field(discriminator="kind"), BeforeValidator(_with_kind)
]
