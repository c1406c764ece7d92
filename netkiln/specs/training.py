"""How to train."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from netkiln.protocol import messages
from netkiln.specs.base import Count, Share, Spec, Text, short_for
from netkiln.specs.networks import Network
from netkiln.specs.presets import merge_over_preset, presets
from netkiln.v1 import specs_pb2

MAX_HORIZON = 1000
ColumnNames = Annotated[tuple[Text, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int) else v)]
Role = Literal["number", "category", "date", "text", "id"]


class Augmentation(Spec):
    rotate_degrees: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest rotation, either way."""
    scale: Share | None = None
    """The largest change of size, as a share."""
    shift: Share | None = None
    """The largest move along each axis, as a share of the image's side."""
    flip: bool = False
    """Mirrors half of the images left to right. Right for most photographs, wrong for writing."""


class Ensemble(Spec):
    size: Annotated[int, Field(ge=1, le=64)] = 5
    """How many networks have their outputs averaged."""
    method: Literal["restarts", "folds", "boosting"] = "restarts"
    """`restarts` differ by seed. `folds` each hold out other rows, so every row is both learnt and validated.
    With `boosting`, each sees more often the rows that those before it get wrong."""


class ClassWeights(Spec):
    balanced: bool = False
    """Makes every class weigh the same in all."""
    labels: dict[Text, Annotated[float, Field(gt=0)]] = Field(default={})
    """A factor for the rows of each of these labels."""


def _class_weights(value: Any) -> Any:
    if isinstance(value, Mapping) and not (type(value.get("balanced")) is bool or type(value.get("labels")) is dict):
        if any(type(label) is bool for label in value):
            raise ValueError("YAML reads yes, no, true and false as truth values. Put such a label in quotes.")
        return {"labels": value}
    return {"balanced": True} if value == "balanced" else value


class TrainingSpec(Spec):
    preset: str | None = None
    """A named spec to start from; `netkiln presets` lists them."""
    task: Literal["classify", "regress", "rate", "generate", "forecast", "transduce"] | None = None
    """What the model does."""
    network: Network | None = None
    """`mlp`, `perceptron`, `cnn`, `lstm`, `gru`, `rnn` or `factors`; or a mapping with that as its `kind`. A mapping
    without one gets the kind that is the default for the data."""
    ensemble: Annotated[Ensemble, short_for("size")] | None = None
    """Several networks in one model: their number, or a mapping."""
    start_from: str | None = None
    """A version whose network and weights to start with, as NAME, NAME:VERSION or NAME@ALIAS."""
    effort: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """Scales the work that the chosen network and epochs take."""
    epochs: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """Passes over the training rows."""
    batch_size: Annotated[Count, BeforeValidator(lambda v: 2**31 - 1 if v == "full" else v)] | None = None
    """Rows in one optimiser step, from 1 to `full`."""
    optimiser: Literal["sgd", "momentum", "adagrad", "rmsprop", "adamw"] | None = None
    """`sgd`, `momentum`, `adagrad`, `rmsprop` or `adamw`."""
    momentum: Share | None = None
    """How much of the last step carries over: 0.9 for `momentum` and `adamw`, and otherwise 0."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The highest learning rate."""
    schedule: Literal["triangle", "constant", "cosine", "step", "inverse"] | None = None
    """`triangle` rises for 15% of the steps and falls to zero; `constant`; `cosine`; `step` is cut to a tenth at a
    half and at three quarters; `inverse` falls as 1/t, to a tenth."""
    loss: Literal["cross_entropy", "squared_error"] | None = None
    """`squared_error`, or for labels `cross_entropy`."""
    class_weights: Annotated[ClassWeights, BeforeValidator(_class_weights)] | None = None
    """`balanced`, or a factor by label, such as `{fraud: 10}`."""
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    """An L2 penalty, which adds this times each weight to its gradient. In AdamW it is decoupled."""
    initialisation: Literal["default", "uniform", "normal", "xavier", "he", "zeros"] | None = None
    """`default` suits each layer; or `uniform`, `normal`, `xavier`, `he` or `zeros`."""
    initial_range: Annotated[float, Field(gt=0)] | None = None
    """`uniform` draws between minus and plus this, and `normal` has it as its deviation. 0.1 if left out."""
    standardise: bool | None = None
    """Gives a table's numbers, or an image's channels, a mean of 0 and a deviation of 1. On if left out."""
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
    devices: Annotated[int, Field(ge=1, le=64)] | None = None
    """Shares each batch among so many of one worker's GPUs, or processes on its CPU."""
    step: Literal["graph", "plain"] | None = None
    """On one GPU each step is replayed as a CUDA `graph`, unless this is `plain`."""
    layout: Literal["channels_last", "channels_first"] | None = None
    """How a CNN's maps lie in memory: `channels_last` or `channels_first`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Threads for each step on a CPU."""
    target: ColumnNames = ()
    """The columns to predict, each by name or by position from 1. `regress` and `forecast` take several."""
    inputs: ColumnNames = ()
    """The columns to predict from; for `rate`, the user's and the item's. Found if left out."""
    roles: dict[Text, Role] = Field(default={})
    """For columns that are not what they seem: `number`, `category`, `date`, `text`, or `id` to leave one out."""
    time_column: ColumnNames = ()
    """The column that orders a series; or its year, month, day and hour columns. Found if left out."""
    series_column: Text | None = None
    """The column that says which series a row belongs to."""
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON)] | None = None
    """How many steps ahead to forecast. If left out: as far as the data's future rows reach, or else 1."""
    window: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Steps of history for `forecast`; the tokens or video frames that are read; for `generate`, tokens a step."""
    tokens: Literal["characters", "subwords"] | None = None
    """What text is cut into."""
    vocabulary_size: Annotated[int, Field(ge=257, le=200_000)] | None = None
    """The most subwords to learn."""
    clip_norm: Annotated[float, Field(ge=0)] | None = None
    """The gradient is scaled down to this length; 0 leaves it alone."""
    patience: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Keeps the weights that did best on validation, and stops after so many epochs without better. 0 is off."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not (isinstance(values, Mapping) and isinstance(name := values.get("preset"), str)):
            return values
        if not (preset := presets().get(name.lower())):
            raise ValueError(f"there is no preset {name[:80]!r}. The presets are: {', '.join(presets())}.")
        return merge_over_preset(preset["spec"], {**values, "preset": name.lower()})

    def to_message(self, *, only_given: bool = False) -> specs_pb2.TrainingSpec:
        values = self.model_dump(exclude_none=True, exclude_unset=only_given)
        return messages.fill(specs_pb2.TrainingSpec(), values)
