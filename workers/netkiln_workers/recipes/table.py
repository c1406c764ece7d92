"""Predicting from a table's mixed columns."""

from collections import OrderedDict
from copy import deepcopy

import numpy as np
from torch import nn

from netkiln.errors import InvalidInput, quoted_list, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.specs import Ensemble, Mlp, Perceptron, TrainingSpec
from netkiln.v1.models_pb2 import InputColumn, Manifest
from netkiln_core.formats.column_names import normalised_name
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
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, row_fetcher
from netkiln_workers.training.ramps import interpolated, interpolated_width, ramp

FOLDS = 8
_FEWEST_ROWS_TO_VALIDATE = 40
_MOST_ROWS_FOR_FOLDS = 300_000
# In a wider table, a learnt vector for each number would cost too much.
_MOST_COLUMNS_TO_BIN = 400


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device = context.device
    table = training_table(context, spec, _input_roles(context, spec))
    targets, has_target = target_columns.training_targets(context.attempt, table, spec)
    columns = _columns(context, table, spec)
    all_rows, manifest = encode_training_table(context, table, columns)
    rows = all_rows[has_target]
    outputs = target_columns.output_count(targets)

    spec = spec.replace(roles=spec.roles | {column.name: column.role for column in columns})
    spec = _with_network(spec, *rows.shape)
    network = spec.network
    assert isinstance(network, Mlp | Perceptron)
    embedding = RowEmbedding(columns, rows, _bins(spec), spec.standardise is not False)
    shape = (embedding.width,)
    embedding_cost = Cost(sum(weights.numel() for weights in embedding.parameters()), 0, 0)
    size = total(cost(network, shape, outputs), embedding_cost)
    spec = _with_optimiser(spec, len(rows), size, device)
    check_memory(spec, size, 0, device)

    def build() -> nn.Module:
        parts = OrderedDict(columns=embedding.reinitialised(), network=build_network(network, shape, outputs))
        return nn.Sequential(parts)

    strata = target_columns.strata(targets)
    split = training_rows, _ = split_rows(strata, spec.validation_fraction or 0, spec.seed)
    task = target_columns.task_for(targets, training_rows, spec, manifest)
    fetch = row_fetcher(rows, target_columns.as_array(targets), context)
    unused = [name for name in table.names if name not in (*spec.inputs, *spec.target)]
    return Problem(
        spec=spec,
        build=build,
        task=task,
        batches=RowBatches(fetch, split, spec, device.torch, strata),
        manifest=manifest,
        signature=row_signature(rows, manifest),
        summary=target_columns.summary(targets, spec, _roles_text(columns, unused), split, table.name),
    )


def _input_roles(context: TrainingContext, spec: TrainingSpec) -> dict[str, str]:
    """A column that an earlier version read keeps the role that it had there."""
    earlier_columns = context.earlier.table if context.earlier else ()
    earlier_roles = {normalised_name(column.name): column.role for column in earlier_columns}
    return {name: earlier_roles.get(normalised_name(name), spec.roles[name]) for name in spec.inputs}


def _columns(context: TrainingContext, table: Table, spec: TrainingSpec) -> list[InputColumn]:
    if not context.earlier:
        # Sorted by name within each role, so that the order of a file's columns does not change the weights.
        names = sorted(spec.inputs, key=lambda name: (ROLES.index(spec.roles[name]), normalised_name(name)))
        return [learn_column(table, name, spec.roles[name]) for name in names]
    columns = list(deepcopy(context.earlier.table))
    if len(spec.inputs) != len(columns):
        raise InvalidInput("BAD_SPEC", f"{spec.start_from} has {len(columns)} inputs. Leave spec.inputs out.")
    new_names = dict(zip(context.earlier.spec.inputs, spec.inputs, strict=True))
    for column in columns:
        if column.name not in spec.inputs:
            column.name = new_names[column.name]
    return columns


def encode_training_table(context: TrainingContext, table: Table, columns: list[InputColumn]) -> tuple[Array, Manifest]:
    """The rows as numbers, and a manifest that says how to encode others alike."""
    rows, errors = RowEncoder(columns, warns=bool(context.earlier)).encode(table)
    refuse_bad_rows(table.name, errors, "A column's role is guessed from most of its cells, unless roles sets it.")
    manifest = Manifest(table=columns)
    record_table(context, table, manifest)
    places = {name: place for place, name in enumerate(table.names)}
    for column in sorted(columns, key=lambda column: places[column.name]):
        manifest.inputs.add(name=column.name, datatype="FP64" if column.role == "number" else "BYTES", shape=[-1])
    return rows, manifest


def row_signature(rows: Array, manifest: Manifest) -> Signature:
    """For a graph that takes encoded rows, and gives the manifest's one output."""
    axes = {"rows": {0: "rows"}, manifest.outputs[0].name: {0: "rows"}}
    return Signature(axes, lambda count, _: {"rows": some_rows(rows, count)})


def _roles_text(columns: list[InputColumn], unused: list[str]) -> str:
    by_role = {role: [column.name for column in columns if column.role == role] for role in ROLES}
    by_role["left out"] = unused
    parts = [f"{role}: {quoted_list(names, 12)}" for role, names in by_role.items() if names]
    return f"{len(columns):,} columns ({'; '.join(parts)})"


def _bins(spec: TrainingSpec) -> int:
    if not isinstance(spec.network, Mlp):
        return 0
    return spec.network.bins or 0


def _with_network(spec: TrainingSpec, rows: int, width: int) -> TrainingSpec:
    """A network that the spec names is taken at its word: it gets no bins, dropout or folds that it did not ask for."""
    if rows < _FEWEST_ROWS_TO_VALIDATE:
        spec = spec.with_defaults(validation_fraction=0.0)
    if isinstance(spec.network, Mlp):
        return spec.replace(network=spec.network.with_defaults(hidden=(256, 256), dropout=0.0, bins=0))
    if spec.network:
        return spec
    bins = int(np.clip(rows // 128, 4, 128)) if width <= _MOST_COLUMNS_TO_BIN else 0
    size_share = ramp(rows, 2500, 10_000)
    hidden = (interpolated_width(128, 256, size_share),) * round(2 + size_share)
    network = Mlp(hidden=hidden, dropout=0.2, bins=bins)
    if spec.validation_fraction is None and (spec.devices or 1) == 1 and rows <= _MOST_ROWS_FOR_FOLDS:
        spec = spec.with_defaults(ensemble=Ensemble(size=FOLDS, method="folds"))
    return spec.replace(network=network)


def _with_optimiser(spec: TrainingSpec, rows: int, size: Cost, device: Device) -> TrainingSpec:
    """Binned numbers let a network overfit much sooner, so they come with early stopping and more weight decay."""
    has_bins = bool(_bins(spec))
    stops_early = has_bins and spec.validation_fraction != 0
    spec = spec.with_defaults(standardise=True, patience=15 if stops_early else 0)
    # In a small network, each weight has further to go.
    rate = interpolated(2e-2, 3e-3, ramp(size.multiplications, 2500, 10_000))
    return with_schedule(
        spec,
        rows,
        size.multiplications,
        device,
        epochs=(2, 30),
        adam_rate=rate,
        adam_decay=0.2 if has_bins else 0.05,
        largest_batch=256,
    )


# A network that the spec names may be too small to gain.
RECIPE = Recipe(prepare, gains_from_bf16=lambda spec, device_type: not spec.network)
