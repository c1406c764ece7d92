"""Predicting from a table's mixed columns."""

from collections import OrderedDict
from copy import deepcopy

import numpy as np
from torch import nn

from netkiln.errors import InvalidInput, listing, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.specs import Ensemble, Mlp, Perceptron, TrainingSpec
from netkiln.v1.models_pb2 import InputColumn, Manifest
from netkiln_core.formats.column_names import plain_name
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.table.encoding import ROLES, RowEncoder, learn_column
from netkiln_core.sizing.costs import Cost, cost, total
from netkiln_workers.networks import build_network
from netkiln_workers.networks.columns import RowEmbedding
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.source_table import record_table, training_table
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.export import Signature, some_rows
from netkiln_workers.training.problem import Problem, TrainingContext, placed

FOLDS = 8
_FEWEST_ROWS_TO_VALIDATE = 40
_MOST_ROWS_FOR_FOLDS = 300_000


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    roles = {plain_name(one.name): one.role for one in context.earlier.table} if context.earlier else {}
    table = training_table(context, spec, {name: roles.get(plain_name(name), spec.roles[name]) for name in spec.inputs})
    device = context.device
    targets, known = target_columns.training_targets(context.attempt, table, spec)
    columns = _columns(context, table, spec)
    rows, manifest = encoded(context, table, columns)
    rows, outputs = rows[known], target_columns.output_count(targets)

    spec = _with_network(spec.but(roles=spec.roles | {one.name: one.role for one in columns}), *rows.shape)
    network = spec.network
    assert isinstance(network, Mlp | Perceptron)
    stem = RowEmbedding(columns, rows, getattr(network, "bins", 0), spec.standardise is not False)
    size = total(cost(network, (stem.width,), outputs), Cost(sum(one.numel() for one in stem.parameters()), 0, 0))
    spec = _with_methods(spec, len(rows), size, device)
    check_memory(spec, size, 0, device)

    def build() -> nn.Module:
        return nn.Sequential(
            OrderedDict(columns=stem.reinitialised(), network=build_network(network, (stem.width,), outputs))
        )

    groups = target_columns.strata(targets)
    split = split_rows(groups, spec.validation_fraction or 0, spec.seed)
    task = target_columns.task_for(targets, split[0], spec, manifest)
    batches = RowBatches(placed(rows, target_columns.as_array(targets), context), split, spec, device.torch, groups)
    inputs = _roles_text(columns, [name for name in table.names if name not in (*spec.inputs, *spec.target)])
    summary = target_columns.summary(targets, spec, inputs, split, table.name)
    return Problem(spec, build, task, batches, manifest, signature(rows, manifest), summary)


def _columns(context: TrainingContext, table: Table, spec: TrainingSpec) -> list[InputColumn]:
    if not context.earlier:
        # By name too, so that the order of a file's columns does not change the weights.
        names = sorted(spec.inputs, key=lambda name: (ROLES.index(spec.roles[name]), plain_name(name)))
        return [learn_column(table, name, spec.roles[name]) for name in names]
    columns = list(deepcopy(context.earlier.table))
    if len(spec.inputs) != len(columns):
        raise InvalidInput("BAD_SPEC", f"{spec.start_from} has {len(columns)} inputs. Leave spec.inputs out.")
    renamed = dict(zip(context.earlier.spec.inputs, spec.inputs, strict=True))
    for column in columns:
        column.name = column.name if column.name in spec.inputs else renamed[column.name]
    return columns


def encoded(context: TrainingContext, table: Table, columns: list[InputColumn]) -> tuple[Array, Manifest]:
    rows, errors = RowEncoder(columns, warns=bool(context.earlier)).encode(table)
    refuse_bad_rows(table.name, errors, "A column's role is guessed from most of its cells, unless roles sets it.")
    record_table(context, table, manifest := Manifest(table=columns))
    places = {name: place for place, name in enumerate(table.names)}
    for column in sorted(columns, key=lambda column: places[column.name]):
        manifest.inputs.add(name=column.name, datatype="FP64" if column.role == "number" else "BYTES", shape=[-1])
    return rows, manifest


def signature(rows: Array, manifest: Manifest) -> Signature:
    axes = {"rows": {0: "rows"}, manifest.outputs[0].name: {0: "rows"}}
    return Signature(axes, lambda count, _: {"rows": some_rows(rows, count)})


def _roles_text(columns: list[InputColumn], unused: list[str]) -> str:
    by_role = {role: [one.name for one in columns if one.role == role] for role in ROLES}
    parts = [f"{role}: {listing(names, 12)}" for role, names in {**by_role, "left out": unused}.items() if names]
    return f"{len(columns):,} columns ({'; '.join(parts)})"


def _with_network(spec: TrainingSpec, rows: int, width: int) -> TrainingSpec:
    """A network that the spec names is taken at its word. Otherwise the strong default applies."""
    if rows < _FEWEST_ROWS_TO_VALIDATE:
        spec = spec.filled(validation_fraction=0.0)
    if spec.network:
        plain = {"hidden": (256, 256), "dropout": 0.0, "bins": 0}
        return spec.but(network=spec.network.filled(**plain)) if isinstance(spec.network, Mlp) else spec
    bins = 0 if width > 400 else int(np.clip(rows // 128, 4, 128))
    network = Mlp(hidden=(256,) * 3 if rows > 5000 else (128,) * 2, dropout=0.2, bins=bins)
    if spec.validation_fraction is None and (spec.devices or 1) == 1 and rows <= _MOST_ROWS_FOR_FOLDS:
        spec = spec.filled(ensemble=Ensemble(size=FOLDS, method="folds"))
    return spec.but(network=network)


def _with_methods(spec: TrainingSpec, rows: int, size: Cost, device: Device) -> TrainingSpec:
    strong = bool(getattr(spec.network, "bins", 0))
    spec = spec.filled(standardise=True, patience=0 if spec.validation_fraction == 0 or not strong else 15)
    rate = 3e-3 if size.multiplications > 5000 else 2e-2  # In a small network, each weight has further to go.
    return with_schedule(
        spec,
        rows,
        size.multiplications,
        device,
        epochs=(2, 30),
        adam_rate=rate,
        adam_decay=0.2 if strong else 0.05,
        largest_batch=256,
    )
