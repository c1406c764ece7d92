"""The training spec and its nested sections. The docstrings of the fields become docs/reference.md."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from netkiln.protocol import messages
from netkiln.specs.base import Count, Share, Spec, Text, shorthand_for
from netkiln.specs.networks import Network
from netkiln.specs.presets import merge_over_preset, presets
from netkiln.v1 import specs_pb2

MAX_HORIZON = 1000
# `batch_size: full` becomes the largest size allowed, which the worker lowers to the number of training rows.
_FULL_BATCH = 2**31 - 1


def _as_list(columns: Any) -> Any:
    return [columns] if isinstance(columns, str | int) else columns


def _expand_batch_size(value: Any) -> Any:
    return _FULL_BATCH if value == "full" else value


ColumnNames = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
Role = Literal["number", "category", "date", "text", "id"]


class Augmentation(Spec):
    rotate_degrees: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest random rotation, clockwise or anticlockwise."""
    scale: Share | None = None
    """The largest random zoom in or out, as a fraction of the image's size."""
    shift: Share | None = None
    """The largest random shift along each axis, as a fraction of the image's side."""
    flip: bool = False
    """Mirrors half of the images horizontally. This suits most photographs, but not digits or text."""


class Ensemble(Spec):
    size: Annotated[int, Field(ge=1, le=64)] = 5
    """The number of networks. The model averages their outputs."""
    method: Literal["restarts", "folds", "boosting"] = "restarts"
    """How the networks differ. With `restarts`, each has its own seed. With `folds`, each holds out a different fold,
    as in cross-validation. With `boosting`, each trains more often on the rows that the earlier ones get wrong."""


class ClassWeights(Spec):
    balanced: bool = False
    """Weights each class inversely to its number of rows, so that all classes count equally in the loss."""
    labels: dict[Text, Annotated[float, Field(gt=0)]] = Field(default={})
    """Multiplies the weight of each named class by the given factor."""


def _expand_class_weights(value: Any) -> Any:
    """Expands the two shorthands: the word `balanced`, and a mapping from labels to weights."""
    if value == "balanced":
        return {"balanced": True}
    if not isinstance(value, Mapping):
        return value
    # The types are checked because a class may itself be called "balanced" or "labels".
    is_expanded = type(value.get("balanced")) is bool or type(value.get("labels")) is dict
    if is_expanded:
        return value
    if any(type(label) is bool for label in value):
        raise ValueError("YAML reads yes, no, true and false as truth values. Put such a label in quotes.")
    return {"labels": value}


class TrainingSpec(Spec):
    preset: str | None = None
    """A named spec to start from; `netkiln presets` lists them."""
    task: Literal["classify", "regress", "rate", "generate", "forecast", "transduce"] | None = None
    """What the model does: `classify`, `regress`, `rate`, `generate`, `forecast` or `transduce`."""
    network: Network | None = None
    """`mlp`, `perceptron`, `cnn`, `lstm`, `gru`, `rnn` or `factors`; or a mapping with that as its `kind`. A mapping
    without one gets the kind that is the default for the data."""
    ensemble: Annotated[Ensemble, shorthand_for("size")] | None = None
    """Trains several networks as one model. Give their number, or a mapping with `size` and `method`."""
    start_from: str | None = None
    """Fine-tunes an existing version's network and weights. Give it as NAME, NAME:VERSION or NAME@ALIAS."""
    effort: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """Multiplies the training compute by scaling the default network size and number of epochs. 1 if left out."""
    epochs: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    """Passes over the training rows."""
    batch_size: Annotated[Count, BeforeValidator(_expand_batch_size)] | None = None
    """The number of rows in one optimiser step, or `full` for all the training rows."""
    optimiser: Literal["sgd", "momentum", "adagrad", "rmsprop", "adamw"] | None = None
    """`sgd`, `momentum`, `adagrad`, `rmsprop` or `adamw`."""
    momentum: Share | None = None
    """The optimiser's momentum, which is beta1 in AdamW. If left out: 0.9 for `momentum` and `adamw`, otherwise 0."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak learning rate of the schedule."""
    schedule: Literal["triangle", "constant", "cosine", "step", "inverse"] | None = None
    """How the learning rate changes. `triangle` warms up for 15% of the steps and then falls linearly to zero.
    `constant` stays at the peak. `cosine` is cosine decay. `step` divides the rate by 10 after half of the steps, and
    again after three quarters. `inverse` decays as 1/t, to a tenth of the peak."""
    loss: Literal["cross_entropy", "squared_error"] | None = None
    """The loss function: `squared_error`, or `cross_entropy`, which is only for predicting labels."""
    class_weights: Annotated[ClassWeights, BeforeValidator(_expand_class_weights)] | None = None
    """Weights the classes in the loss. `balanced` makes all count equally; `{fraud: 10}` gives a label a factor."""
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    """The strength of the L2 penalty: each weight times this is added to its gradient. AdamW decouples the decay."""
    initialisation: Literal["default", "uniform", "normal", "xavier", "he", "zeros"] | None = None
    """How weights start: `uniform`, `normal`, `xavier`, `he` or `zeros`. With `default`, it depends on the layer."""
    initial_range: Annotated[float, Field(gt=0)] | None = None
    """The bound (plus or minus) of `uniform` initialisation, or the standard deviation of `normal`. 0.1 if left out."""
    standardise: bool | None = None
    """Scales each numeric column or image channel to a mean of 0 and a standard deviation of 1. On if left out."""
    label_smoothing: Share | None = None
    """The fraction of each one-hot target's probability that is spread evenly over all classes."""
    validation_fraction: Share | None = None
    """The fraction of the data that is held out for validation. For classification it is taken from each class, and
    for forecasting from the end of the series. 0 trains on all the data."""
    augmentation: Augmentation | None = None
    """Random transforms of the training images. For none, set `rotate_degrees`, `scale` and `shift` to 0."""
    image_shape: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,3}x[1-9][0-9]{0,3}(x[13])?$")] | None = None
    """HEIGHTxWIDTH or HEIGHTxWIDTHxCHANNELS: the size that image files are scaled to, or the shape of flat rows."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Fixes the split, the initial weights, the order of rows and the augmentation."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train; `auto` takes a GPU if the worker has one."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`fp32`, or `bf16` for mixed precision. `auto` uses `bf16` where the processor has instructions for it."""
    devices: Annotated[int, Field(ge=1, le=64)] | None = None
    """Data-parallel training: splits each batch among this many GPUs of one worker, or this many CPU processes."""
    step: Literal["graph", "plain"] | None = None
    """How a step runs on a single GPU: `graph` replays it as a CUDA graph, and `plain` runs it eagerly."""
    layout: Literal["channels_last", "channels_first"] | None = None
    """The memory format of a CNN's feature maps: `channels_last` or `channels_first`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The number of threads that training uses on a CPU."""
    target: ColumnNames = ()
    """The columns to predict, each by name or by position from 1. `regress` and `forecast` take several."""
    inputs: ColumnNames = ()
    """The columns to predict from. For `rate`, these are the user column and the item column. Inferred if left out."""
    roles: dict[Text, Role] = Field(default={})
    """Overrides the inferred type of a column, as in `roles={zip: category}`. The types are `number`, `category`,
    `date`, `text` and `id`. An `id` column is not used as an input."""
    time_column: ColumnNames = ()
    """The column with each row's time in a series, or separate year, month, day and hour columns. Inferred if left
    out."""
    series_column: Text | None = None
    """The column that says which series a row belongs to."""
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON)] | None = None
    """How many steps ahead to forecast. If left out, it reaches the last future row in the data, or is 1 if there
    are no future rows."""
    window: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The length of the sequences that the network reads. For `forecast`, it is the time steps of history. For
    `generate`, it is the tokens in each training sequence. Otherwise it is the most tokens or video frames that are
    read from each input."""
    tokens: Literal["characters", "subwords"] | None = None
    """How text is tokenised: into `characters` or `subwords`."""
    vocabulary_size: Annotated[int, Field(ge=257, le=200_000)] | None = None
    """The largest number of tokens in a vocabulary of subwords."""
    clip_norm: Annotated[float, Field(ge=0)] | None = None
    """Clips the gradient to this norm. 0 turns clipping off."""
    patience: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """Early stopping: ends training after this many epochs without improvement on the validation rows, and keeps the
    best weights. 0 turns it off."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        name = values.get("preset")
        if not isinstance(name, str):
            return values
        preset = presets().get(name.lower())
        if not preset:
            raise ValueError(f"there is no preset {name[:80]!r}. The presets are: {', '.join(presets())}.")
        return merge_over_preset(preset["spec"], {**values, "preset": name.lower()})

    def to_message(self, *, only_given: bool = False) -> specs_pb2.TrainingSpec:
        """The spec as a protobuf message. With `only_given`, fields that the user did not give are left out."""
        values = self.model_dump(exclude_none=True, exclude_unset=only_given)
        return messages.fill(specs_pb2.TrainingSpec(), values)
