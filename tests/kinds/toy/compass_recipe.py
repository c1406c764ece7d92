"""The toy kind, on the training side."""

from compass_kind import points_of

from netkiln.specs import Mlp
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.parsing import number_column
from netkiln_workers.networks import build_network
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.recipes.targets import task_for, training_targets
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, Recipe, row_fetcher


def prepare(context, spec):
    table = training_table(context, spec, {"degrees": "number"})
    labels, has_label = training_targets(context.attempt, table, spec)
    points = points_of(number_column(table, "degrees"))[has_label]
    manifest = Manifest(inputs=[{"name": "degrees", "datatype": "FP64", "shape": [-1]}])
    record_table(context, table, manifest)

    spec = spec.with_defaults(network=Mlp(hidden=(16,)))
    spec = with_schedule(spec, len(points), 100, context.device, epochs=(1, 30), adam_rate=0.02)
    split = training_rows, _ = split_rows(labels.codes, spec.validation_fraction, spec.seed)
    axes = {"points": {0: "rows"}, "probabilities": {0: "rows"}}
    return Problem(
        spec=spec,
        build=lambda: build_network(spec.network, (2,), len(labels.classes)),
        task=task_for(labels, training_rows, spec, manifest),
        batches=RowBatches(row_fetcher(points, labels.codes, context), split, spec, context.device.torch),
        manifest=manifest,
        signature=Signature(axes, lambda rows, _: {"points": some_rows(points, rows)}),
        summary=f"{len(points)} angles",
    )


RECIPE = Recipe(prepare)
