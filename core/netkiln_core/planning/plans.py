"""What kind of job a spec and a data set make. It goes by the data's description, so it can run at submission."""

from typing import NamedTuple

from netkiln.errors import InvalidInput
from netkiln.files.splits import TRAINING, choose_media_part
from netkiln.specs import Cnn, Mlp, Rnn, TrainingSpec
from netkiln.specs.networks import AutoNetwork
from netkiln.specs.presets import presets
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.class_checks import no_media_regression
from netkiln_core.kinds.base.guesses import naming_guess
from netkiln_core.kinds.base.table_plans import Kind, plan_table
from netkiln_core.kinds.sequences.media_plans import plan_media

MIN_CORPUS_CHARACTERS = 20
_RECURRENT = ("lstm", "gru", "rnn")
_TEXT_KEYS = {"window", "tokens", "vocabulary_size"}
_COLUMN_KEYS = {"target", "inputs", "roles", "ensemble"}


class _Rules(NamedTuple):
    title: str
    tasks: tuple[str, ...]
    networks: tuple[str, ...]
    """The default comes first."""
    keys: set[str]
    """Those that only some kinds take."""


_KINDS = {
    "images": _Rules(
        "images",
        ("classify",),
        ("cnn", "mlp", "perceptron"),
        {"augmentation", "image_shape", "standardise", "ensemble"},
    ),
    "corpus": _Rules("generate", ("generate",), _RECURRENT, _TEXT_KEYS),
    "texts": _Rules("a text column", ("classify", "regress"), ("gru", "lstm", "rnn"), _COLUMN_KEYS | _TEXT_KEYS),
    "table": _Rules("a table", ("classify", "regress"), ("mlp", "perceptron"), {*_COLUMN_KEYS, "standardise"}),
    "sequences": _Rules(
        "transduce or media files", ("transduce", "classify"), _RECURRENT, {*_COLUMN_KEYS, *_TEXT_KEYS, "image_shape"}
    ),
    "ratings": _Rules("rate", ("rate",), ("factors",), _COLUMN_KEYS),
    "series": _Rules(
        "forecast", ("forecast",), _RECURRENT, {*_COLUMN_KEYS, "window", "time_column", "series_column", "horizon"}
    ),
}
_INHERITED = ("task", "network", "ensemble", "standardise", "tokens", "window", "horizon", "vocabulary_size")


def plan(
    dataset: Dataset, spec: TrainingSpec, earlier: Manifest | None = None, split: str = ""
) -> tuple[Kind, TrainingSpec]:
    """The spec comes back with its task, and with its columns by their exact names. `earlier` is of `start_from`."""
    if isinstance(spec.network, AutoNetwork):
        spec = _with_default_kind(dataset, spec, spec.network, earlier, split)
    spec = _following(earlier, spec, dataset) if earlier else spec
    kind, planned = _plan(dataset, spec, split)
    with naming_guess(spec, planned.task):
        _check_spec(dataset, kind, spec, planned)
    return kind, planned


def _with_default_kind(
    dataset: Dataset, spec: TrainingSpec, network: AutoNetwork, earlier: Manifest | None, split: str
) -> TrainingSpec:
    kind, planned = plan(dataset, spec.but(network=None), earlier, split)
    default = planned.network.kind if planned.network else _KINDS[kind].networks[0]
    if default == "cnn" and not earlier and not network.keys.keys() <= Cnn.model_fields.keys():
        default = "mlp"  # As for network.hidden, which only an MLP has among the networks for images.
    with naming_guess(spec, planned.task):
        return spec.but(network=TrainingSpec.parse({"network": {"kind": default, **network.keys}}).network)


def _check_spec(dataset: Dataset, kind: Kind, spec: TrainingSpec, planned: TrainingSpec) -> None:
    title, tasks, networks, keys = _KINDS[kind]
    if kind == "images" and planned.task == "regress":
        raise no_media_regression()
    if planned.task not in tasks:
        raise _bad(f"The task {planned.task} does not fit {title}, which is what {dataset.name} holds.")
    keys = keys | (_COLUMN_KEYS if dataset.parts[0].columns and kind == "images" else set())
    keys = keys - ({"image_shape"} if kind == "sequences" and dataset.format != "image-folders" else set())
    for key in sorted({key for rules in _KINDS.values() for key in rules.keys} - keys):
        if not spec.is_open(key):
            raise _bad(f"spec.{key} has no meaning for {title}. Leave it out.")
    if spec.network and spec.network.kind not in networks:
        raise _bad(f"spec.network cannot be {spec.network.kind} for {title}. Use one of: {', '.join(networks)}.")
    _check_methods(kind, planned)


def _bad(message: str) -> InvalidInput:
    return InvalidInput("BAD_SPEC", message)


def _check_methods(kind: Kind, spec: TrainingSpec) -> None:
    network, method = spec.network, spec.ensemble and spec.ensemble.method
    is_perceptron = bool(network and network.kind == "perceptron")
    wrong = {
        "network.bidirectional would let a model read the text it should predict": kind == "corpus"
        and isinstance(network, Rnn)
        and network.bidirectional,
        "network.embedding is for tokens, which a forecast has none of": kind == "series"
        and isinstance(network, Rnn)
        and network.embedding,
        "vocabulary_size is for subwords": spec.tokens == "characters" and spec.vocabulary_size,
        "network.bins is for a table's numbers": kind == "images" and isinstance(network, Mlp) and network.bins,
        "ensemble.method folds is for images and tables": method == "folds" and kind not in ("images", "table"),
        "ensemble.method boosting is not for forecast": method == "boosting" and kind == "series",
        "ensemble is not for transduce": spec.ensemble and spec.task == "transduce",
        "network perceptron only classifies": is_perceptron and spec.task != "classify",
        "loss is fixed by the perceptron's rule": is_perceptron and spec.loss,
        f"loss cannot be {spec.loss} for {spec.task}": spec.task != "classify"
        and spec.loss not in (None, "cross_entropy" if spec.task in ("generate", "transduce") else "squared_error"),
        "label_smoothing is for classify": spec.label_smoothing and spec.task not in ("classify", "transduce"),
        "class_weights is for classify": spec.class_weights and spec.task != "classify",
        "devices cannot be combined with an ensemble": (spec.devices or 1) > 1
        and spec.ensemble
        and spec.ensemble.size > 1,
        "batch_size must be a multiple of devices": (spec.batch_size or 0) % (spec.devices or 1),
        "momentum has no meaning for adagrad": spec.momentum and spec.optimiser == "adagrad",
        "initial_range needs initialisation uniform or normal": spec.initial_range
        and spec.initialisation not in (None, "uniform", "normal"),
    }
    for problem in [problem for problem, found in wrong.items() if found]:
        raise _bad(f"spec.{problem}. Leave it out.")


def _following(earlier: Manifest, spec: TrainingSpec, dataset: Dataset) -> TrainingSpec:
    if not earlier.task or earlier.quantised_from:
        raise _bad(f"{spec.start_from} was imported or quantised, so it has no weights to start from.")
    before = TrainingSpec.parse(earlier.spec)
    if bool(earlier.HasField("image") or earlier.medium) != (
        dataset.parts[0].element_type != "cell" or bool(before.image_shape)
    ):
        raise _bad(f"{spec.start_from} was trained on another kind of data than {dataset.name}.")
    choices = {key: getattr(before, key) for key in _INHERITED}
    if earlier.medium in ("image", "audio"):
        del choices["window"]
    if dataset.parts[0].columns and earlier.task != "generate":
        choices |= {key: getattr(before, key) for key in ("target", "inputs", "time_column", "series_column")}
    if earlier.HasField("image"):
        image = earlier.image
        choices["image_shape"] = f"{image.height}x{image.width}" + f"x{image.channels}" * (image.channels in (1, 3))
    if spec.network and before.network and spec.network.kind == before.network.kind:
        given = {key: getattr(spec.network, key) for key in spec.network.model_fields_set}
        spec = spec.but(network=before.network.model_copy(update=given))
    return spec.filled(**choices)


def _plan(dataset: Dataset, spec: TrainingSpec, split: str) -> tuple[Kind, TrainingSpec]:
    part = dataset.parts[0]
    if part.element_type == "audio" or (dataset.tables and (part.columns or spec.target or spec.task == "transduce")):
        return "sequences", plan_media(
            dataset.name,
            choose_media_part(dataset, split, TRAINING, bool(spec.target) or spec.task == "transduce"),
            spec,
        )
    if part.element_type != "cell":
        of_preset = spec.preset and spec.image_shape == presets()[spec.preset]["spec"].get("image_shape")
        if of_preset and part.element_type != "file" and len(part.row_shape) > 1:  # Arrays keep their own size.
            spec = spec.but(image_shape=None)
        return "images", spec.filled(task="classify")
    is_table = len(part.columns) > 1 or part.resembles_table or dataset.format != "text"
    if spec.task == "generate" or not (spec.task or spec.target or spec.horizon or is_table):
        if part.characters < MIN_CORPUS_CHARACTERS:
            found = f"has {part.characters} characters" if dataset.format == "text" else "is not plain text"
            raise InvalidInput(
                "CORPUS_TOO_SHORT",
                f"{dataset.name} {found}. To learn a style takes {MIN_CORPUS_CHARACTERS} at the least.",
            )
        return "corpus", spec.filled(task="generate")
    if part.table_problem:
        hint = "" if spec.task or spec.target else " If it is a text to learn to write, set task to generate."
        raise InvalidInput("BAD_TABLE", part.table_problem + hint)
    return plan_table(dataset.name, part, spec)
