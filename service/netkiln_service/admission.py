"""Everything that can be known about a job before it runs is checked here, so that it fails at submission."""

from collections.abc import Sequence

from netkiln.errors import InvalidInput
from netkiln.protocol.names import ModelRef, check_name
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import CreateJobRequest, Evaluation, Quantisation, Sweep, Training
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.kinds.base.kind import TrainingRequest
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.planning.plans import plan
from netkiln_core.planning.sweeps import candidates_of, stacking_key
from netkiln_core.store import Store
from netkiln_service.batch_admission import admit_batch


def admit(store: Store, request: CreateJobRequest) -> Sequence[str]:
    """Returns the data sets and model versions that the job will read."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    if request.ByteSize() != size:
        raise InvalidInput("BAD_SPEC", "The request has a field that this server does not know. Upgrade the server.")
    match request.WhichOneof("work"):
        case "training":
            return _training(store, request.training)
        case "evaluation":
            return _evaluation(store, request.evaluation)
        case "quantisation":
            return _quantisation(store, request.quantisation)
        case "sweep":
            return _sweep(store, request.sweep)
        case "batch":
            return admit_batch(store, request.batch)
    raise InvalidInput("NO_WORK", "The request says nothing to do. Set training, or another kind of work.")


def _sweep(store: Store, work: Sweep) -> list[str]:
    if work.numbers or work.share or work.training.spec.devices > 1:
        raise InvalidInput("BAD_SPEC", "A sweep takes no numbers, share or devices: it spreads its own trials.")
    # Trials that differ only in such things as their seed pass or fail together, so one of each is checked.
    distinct_specs = {stacking_key(candidate.spec): candidate.spec for candidate in candidates_of(work)}
    inputs: list[str] = []
    for spec in distinct_specs.values():
        inputs = _training(store, work.training, spec)
    return inputs


def _training(store: Store, work: Training, spec: TrainingSpec | None = None) -> list[str]:
    check_name(work.name)
    earlier = None
    if work.spec.start_from:
        version = store.models.version(ModelRef.parse(work.spec.start_from))
        work.spec.start_from = version.name
        earlier = version.manifest
    request = TrainingRequest(store.datasets.described_for(work), spec or TrainingSpec.parse(work.spec))
    kind, planned = plan(request.data.dataset, request.spec, earlier, work.split)
    kind.check_training(request, planned)
    return [work.dataset, work.labels, work.spec.start_from]


def _evaluation(store: Store, work: Evaluation) -> list[str]:
    pipeline = _pinned_pipeline(store, work)
    if pipeline.writer:
        pipeline.writer.settings(GenerateRequest(beams=work.beams))
    elif work.beams not in (0, 1):
        raise InvalidInput("BAD_SAMPLING", f"{work.model} writes no text, so it takes no beams.")
    pipeline.check_evaluation(store.datasets.described_for(work))
    return [work.dataset, work.labels, work.model]


def _quantisation(store: Store, work: Quantisation) -> list[str]:
    pipeline = _pinned_pipeline(store, work)
    if original := pipeline.manifest.quantised_from:
        raise InvalidInput("ALREADY_QUANTISED", f"{work.model} is already int8. Quantise {original}.")
    pipeline.check_quantisation(store.datasets.described_for(work))
    return [work.dataset, work.labels, work.model]


def _pinned_pipeline(store: Store, work: Evaluation | Quantisation) -> Pipeline:
    """Also replaces an alias in `work` with the version that it points at now."""
    version = store.models.version(ModelRef.parse(work.model))
    work.model = version.name
    return pipeline_of(version)
