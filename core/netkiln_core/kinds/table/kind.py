"""Plans a model of a table's mixed columns. It takes every table that no other kind claims."""

from netkiln.specs import Mlp, TrainingSpec
from netkiln.v1.datasets_pb2 import Column
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import COLUMN_KEYS, Kind, TrainingRequest, check_ensemble_size
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.task_rules import CLASSIFY, REGRESS
from netkiln_core.sizing.costs import cost


class TableKind(Kind):
    name = "table"
    title = "a table"
    tasks = (CLASSIFY, REGRESS)
    networks = ("mlp", "perceptron")
    spec_keys = COLUMN_KEYS | {"ensemble", "standardise"}
    own_network_keys = frozenset({"bins"})
    inherited_keys = frozenset({"standardise"})
    ensemble_methods = ("restarts", "folds", "boosting")
    graph_names = frozenset({"rows", "probabilities", "values"})

    def claims(self, request: TrainingRequest) -> bool:
        return request.data.is_document

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        roles = {column.name: _input_role(column) for column in request.table.inputs}
        spec = request.table.spec_with_task()
        return spec.replace(inputs=tuple(roles), roles={**spec.roles, **roles})

    def check_training(self, request: TrainingRequest, planned: TrainingSpec) -> None:
        if isinstance(planned.network, Mlp):
            check_ensemble_size(planned, cost(planned.network, (len(planned.inputs),), 1).parameters)
        super().check_training(request, planned)

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.table.pipeline import TablePipeline

        return TablePipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task in ("classify", "regress") and bool(manifest.table)


def _input_role(column: Column) -> str:
    """A column of ids is an input only if the spec names it, and is then read as what its values are."""
    if column.role != "id":
        return column.role
    return "number" if column.whole else "category"
