"""Everything that can be known about a job before it runs is checked here, so that it fails at submission."""

from collections.abc import Sequence

from netkiln.costs import check_size
from netkiln.data.splits import EVALUATION, TRAINING
from netkiln.errors import InvalidInput, listing
from netkiln.inference import image_arrays
from netkiln.names import ModelRef, check_name
from netkiln.specs import TrainingSpec
from netkiln.store import Store
from netkiln.v1.jobs_pb2 import CreateJobRequest, Evaluation, Training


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
    raise InvalidInput("NO_WORK", "The request says nothing to do. Set training or evaluation.")


def _training(store: Store, work: Training) -> list[str]:
    check_name(work.name)
    spec = TrainingSpec.parse(work.spec)
    selection = store.datasets.select(work, TRAINING)
    shape = selection.image_shape(spec.image_shape)
    if len(selection.classes) < 2:
        raise InvalidInput(
            "ONE_CLASS", f"Every row of {selection} has the label {listing(selection.classes)}. A classifier needs two."
        )
    if spec.network:
        check_size(spec.network, shape, len(selection.classes))
    return [work.dataset, work.labels]


def _evaluation(store: Store, work: Evaluation) -> list[str]:
    version = store.models.get(ModelRef.parse(work.model))
    work.model = str(ModelRef(version.name, version.version))
    selection = store.datasets.select(work, EVALUATION)
    if not selection.has_files:
        shape = image_arrays.shape_in(version.manifest.image)
        image_arrays.check_fit(tuple(selection.part.row_shape), shape, selection.dataset.name)
    if set(selection.classes).isdisjoint(version.manifest.classes):
        raise InvalidInput(
            "LABELS_MISMATCH",
            f"{selection} has the labels {listing(selection.classes)}, but {work.model} knows only "
            f"{listing(version.manifest.classes)}.",
        )
    return [work.dataset, work.labels, work.model]
