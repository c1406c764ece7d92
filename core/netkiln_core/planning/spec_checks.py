"""Refuses a spec that sets what its job would not use, so that no key is dropped in silence."""

from netkiln.errors import InvalidInput
from netkiln.specs import TrainingSpec
from netkiln_core.kinds.base.kind import Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.task_rules import TaskRules
from netkiln_core.kinds.registry import KINDS


def check_spec(kind: Kind, request: TrainingRequest, planned: TrainingSpec) -> None:
    task = kind.task_rules(planned.task)
    if not task:
        dataset = request.data.dataset
        raise bad_spec(f"The task {planned.task} does not fit {kind.title}, which is what {dataset.name} holds.")
    _check_fits_kind(kind, request)
    kind.check_spec(planned)
    _check_fits_task(task, planned)
    _check_keys_agree(planned)


def _check_fits_kind(kind: Kind, request: TrainingRequest) -> None:
    spec = request.spec
    keys_of_any_kind = {key for other in KINDS for key in other.spec_keys}
    for key in sorted(keys_of_any_kind - kind.spec_keys_for(request.data)):
        if not spec.is_unset(key):
            raise _unusable(f"{key} has no meaning for {kind.title}")
    if spec.network and spec.network.kind not in kind.networks:
        choices = ", ".join(kind.networks)
        raise bad_spec(f"spec.network cannot be {spec.network.kind} for {kind.title}. Use one of: {choices}.")
    for key in sorted({key for other in KINDS if other is not kind for key in other.own_network_keys}):
        if getattr(spec.network, key, None):
            raise _unusable(f"network.{key} has no meaning for {kind.title}")
    if spec.ensemble and spec.ensemble.method not in kind.ensemble_methods:
        choices = ", ".join(kind.ensemble_methods)
        raise bad_spec(
            f"spec.ensemble.method cannot be {spec.ensemble.method} for {kind.title}. Use one of: {choices}."
        )


def _check_fits_task(task: TaskRules, spec: TrainingSpec) -> None:
    if spec.network and spec.network.kind == "perceptron":
        if task.name != "classify":
            raise _unusable("network perceptron only classifies")
        if spec.loss:
            raise _unusable("loss is fixed by the perceptron's rule")
    if spec.loss and spec.loss not in task.losses:
        raise _unusable(f"loss cannot be {spec.loss} for {task.name}")
    if spec.label_smoothing and not task.takes_label_smoothing:
        raise _unusable("label_smoothing is for classify")
    if spec.class_weights and not task.takes_class_weights:
        raise _unusable("class_weights is for classify")


def _check_keys_agree(spec: TrainingSpec) -> None:
    devices = spec.devices or 1
    if spec.tokens == "characters" and spec.vocabulary_size:
        raise _unusable("vocabulary_size is for subwords")
    if devices > 1 and spec.ensemble and spec.ensemble.size > 1:
        raise _unusable("devices cannot be combined with an ensemble")
    if spec.batch_size and spec.batch_size % devices:
        raise _unusable("batch_size must be a multiple of devices")
    if spec.momentum and spec.optimiser == "adagrad":
        raise _unusable("momentum has no meaning for adagrad")
    if spec.initial_range and spec.initialisation not in (None, "uniform", "normal"):
        raise _unusable("initial_range needs initialisation uniform or normal")


def _unusable(problem: str) -> InvalidInput:
    return bad_spec(f"spec.{problem}. Leave it out.")
