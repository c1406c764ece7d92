"""What kind of job a spec and a data set make. It goes by the data's description, so it can run at submission."""

from typing import NamedTuple

from netkiln.errors import InvalidInput
from netkiln.specs import Cnn, TrainingSpec
from netkiln.specs.networks import AutoNetwork
from netkiln.v1.datasets_pb2 import Dataset
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.job_data import DescribedData
from netkiln_core.kinds.base.kind import Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.registry import KINDS, kind_of
from netkiln_core.planning.spec_checks import check_spec


class TrainingPlan(NamedTuple):
    kind: Kind
    spec: TrainingSpec
    """With its task, and with its columns by their exact names."""


def plan(dataset: Dataset, spec: TrainingSpec, earlier: Manifest | None = None, split: str = "") -> TrainingPlan:
    """`earlier` is the manifest of the version that the spec starts from."""
    data = DescribedData(dataset, split=split)
    if isinstance(spec.network, AutoNetwork):
        without_network = plan(dataset, spec.replace(network=None), earlier, split)
        spec = _with_network_kind(spec, spec.network, without_network)
    if earlier:
        spec = _continuing(earlier, spec, data)
    request = TrainingRequest(data, spec)
    kind = _claiming_kind(request)
    planned = kind.plan(request)
    with kind.naming_guess(spec, planned.task):
        check_spec(kind, request, planned)
    return TrainingPlan(kind, planned)


def _claiming_kind(request: TrainingRequest) -> Kind:
    try:
        return next(kind for kind in KINDS if kind.claims(request))
    except InvalidInput as refusal:
        suggestions = [kind.suggestion(request, refusal) for kind in KINDS]
        raise InvalidInput(refusal.reason, " ".join([refusal.message, *filter(None, suggestions)])) from None


def _with_network_kind(spec: TrainingSpec, network: AutoNetwork, without_network: TrainingPlan) -> TrainingSpec:
    """For a spec that sets keys of a network, but does not say which network."""
    kind, planned = without_network
    name = planned.network.kind if planned.network else kind.networks[0]
    has_only_cnn_keys = network.keys.keys() <= Cnn.model_fields.keys()
    if name == "cnn" and not spec.start_from and not has_only_cnn_keys:
        name = "mlp"  # A CNN has no key such as hidden, and an MLP takes the same data.
    with kind.naming_guess(spec, planned.task):
        return spec.replace(network=TrainingSpec.parse({"network": {"kind": name, **network.keys}}).network)


def _continuing(earlier: Manifest, spec: TrainingSpec, data: DescribedData) -> TrainingSpec:
    """Fills in what the spec leaves open from the version that it starts from."""
    if not earlier.task or earlier.quantised_from:
        raise bad_spec(f"{spec.start_from} was imported or quantised, so it has no weights to start from.")
    kind = kind_of(earlier)
    if not kind.can_continue(earlier, data):
        raise bad_spec(f"{spec.start_from} was trained on another kind of data than {data.dataset.name}.")
    inherited = kind.inherited(earlier, data)
    earlier_network = inherited["network"]
    if spec.network and earlier_network and spec.network.kind == earlier_network.kind:
        changes = {key: getattr(spec.network, key) for key in spec.network.model_fields_set}
        spec = spec.replace(network=earlier_network.model_copy(update=changes))
    return spec.with_defaults(**inherited)
