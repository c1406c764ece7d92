"""Everything that can be known about a job before it runs is checked here, so that it fails at submission."""

from collections.abc import Sequence

from netkiln.errors import InvalidInput
from netkiln.files.splits import CALIBRATION, EVALUATION, choose_media_part
from netkiln.protocol.manifests import reads_documents
from netkiln.protocol.names import ModelRef, check_name
from netkiln.protocol.tensors import shape_fits
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.jobs_pb2 import CreateJobRequest, Evaluation, Quantisation, Sweep, Training
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.formats.labels import check_some_known
from netkiln_core.formats.media import image_arrays
from netkiln_core.kinds.base.kind import TrainingRequest
from netkiln_core.planning.plans import plan
from netkiln_core.planning.sweeps import candidates_of, likeness
from netkiln_core.runtime.writer import settings_of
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
            return _on_version(store, request.evaluation, EVALUATION)
        case "quantisation":
            return _on_version(store, request.quantisation, CALIBRATION)
        case "sweep":
            return _sweep(store, request.sweep)
        case "batch":
            return admit_batch(store, request.batch)
    raise InvalidInput("NO_WORK", "The request says nothing to do. Set training, or another kind of work.")


def _sweep(store: Store, work: Sweep) -> list[str]:
    if work.numbers or work.share or work.training.spec.devices > 1:
        raise InvalidInput("BAD_SPEC", "A sweep takes no numbers, share or devices: it spreads its own trials.")
    shapes = {likeness(one.spec): one.spec for one in candidates_of(work)}
    return [_training(store, work.training, spec) for spec in shapes.values()][-1]


def _training(store: Store, work: Training, spec: TrainingSpec | None = None) -> list[str]:
    check_name(work.name)
    earlier = store.models.get(ModelRef.parse(name)) if (name := work.spec.start_from) else None
    if earlier:
        work.spec.start_from = str(ModelRef(earlier.name, earlier.version))
    request = TrainingRequest(store.datasets.described_for(work), spec or TrainingSpec.parse(work.spec))
    kind, planned = plan(request.data.dataset, request.spec, earlier.manifest if earlier else None, work.split)
    kind.check_training(request, planned)
    return [work.dataset, work.labels, work.spec.start_from]


def _on_version(store: Store, work: Evaluation | Quantisation, roles: Sequence[str]) -> list[str]:
    version = store.models.get(ModelRef.parse(work.model))
    work.model, manifest = str(ModelRef(version.name, version.version)), version.manifest
    if isinstance(work, Quantisation) and manifest.quantised_from:
        raise InvalidInput("ALREADY_QUANTISED", f"{work.model} is already int8. Quantise {manifest.quantised_from}.")
    part = (dataset := store.datasets.described(work.dataset)).parts[0]
    if isinstance(work, Evaluation):
        settings_of(GenerateRequest(beams=work.beams), manifest)
        if manifest.medium:
            if dataset.format != "image-folders" or (manifest.state_shape and not dataset.tables):
                raise InvalidInput(
                    "BAD_DATA", f"{work.model} needs a folder or archive of {manifest.medium} files, as in training."
                )
            choose_media_part(dataset, work.split, roles, bool(manifest.spec.target))
            _refuse_labels_file(work, dataset)
            return [work.dataset, work.model]
    if reads_documents(manifest) or manifest.medium or (manifest.columns and part.columns):
        if isinstance(work, Quantisation):
            raise InvalidInput("CANNOT_QUANTISE", "Only models of images or arrays can be quantised, on such data.")
        if not (part.characters if manifest.task == "generate" else part.columns):
            needed = "plain text" if manifest.task == "generate" else "a table"
            raise InvalidInput(
                "BAD_DATA", part.table_problem or f"{work.model} needs {needed}, which {dataset.name} is not."
            )
        return [*_one_document(work, dataset), work.model]
    selection = store.datasets.described_for(work).selection(roles, isinstance(work, Quantisation))
    row_shape = tuple(selection.part.row_shape)
    if not manifest.HasField("image"):
        if len(manifest.inputs) > 1 or selection.has_files:
            raise InvalidInput("WRONG_INPUTS", "An imported model is scored on one array, so it must have one input.")
        info = manifest.inputs[0]
        if not info.any_shape and not shape_fits(info.shape[1:], row_shape):
            raise InvalidInput(
                "WRONG_SHAPE", f"{selection} has rows of shape {list(row_shape)}, but the model takes {info.shape}."
            )
    elif not selection.has_files:
        image_arrays.check_fit(row_shape, image_arrays.shape_in(manifest.image), selection.dataset.name)
    if selection.classes and manifest.classes:
        check_some_known(selection.classes, str(selection), manifest.classes, work.model)
    return [work.dataset, work.labels, work.model]


def _refuse_labels_file(work: Training | Evaluation, dataset: Dataset) -> None:
    if work.labels:
        raise InvalidInput(
            "BAD_DATA", f"{dataset.name} has its labels in folders or a table, so it takes no labels file."
        )


def _one_document(work: Training | Evaluation, dataset: Dataset) -> list[str]:
    if work.labels or work.split:
        raise InvalidInput("BAD_DATA", f"{dataset.name} is text or a table, which takes no labels file and no split.")
    return [work.dataset]
