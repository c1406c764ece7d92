"""Predicting what users think of items."""

import math

import numpy as np
from torch import nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Factors, TrainingSpec
from netkiln.v1.models_pb2 import InputColumn
from netkiln_core.formats.labels import Labels, SpellingMatcher
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.ratings.factors import FACTORS_FILE, StoredFactors
from netkiln_core.kinds.table.encoding import learn_column
from netkiln_core.sizing.costs import Cost
from netkiln_workers.networks.factors import Factorisation
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.source_table import training_table
from netkiln_workers.recipes.table import encode_training_table, row_signature
from netkiln_workers.tasks.rate import Rate
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import Device, check_memory
from netkiln_workers.training.problem import Problem, Recipe, TrainingContext, row_fetcher
from netkiln_workers.training.ramps import interpolated, ramp

# Looking vectors up and moving them costs far more than their product. For the budget, a factor counts so many times.
_STEP_COST_PER_FACTOR = 100


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    device = context.device
    table = training_table(context, spec, {})
    ratings, has_rating = target_columns.training_targets(context.attempt, table, spec)
    assert not isinstance(ratings, Labels)
    user_column, item_column = columns = _id_columns(context, table, spec)
    users, items = len(user_column.values), len(item_column.values)
    all_rows, manifest = encode_training_table(context, table, columns)
    rows = all_rows[has_rating]
    manifest.outputs.add(name="values", datatype="FP64", shape=[-1, 1])

    network = spec.network or Factors()
    assert isinstance(network, Factors)
    # Each user and item has a vector and a bias, and so do an unknown user and an unknown item.
    parameters = (users + items + 2) * (network.size + 1)
    size = Cost(parameters, _STEP_COST_PER_FACTOR * network.size, 4 * network.size)
    spec = _with_optimiser(spec.replace(network=network), len(rows), size, device)
    check_memory(spec, size, 0, device)

    split = training_rows, _ = split_rows(target_columns.strata(ratings), spec.validation_fraction or 0, spec.seed)
    task = Rate(ratings[training_rows], spec.target)
    inputs = f"{users:,} of {user_column.name!r} and {items:,} of {item_column.name!r}"
    return Problem(
        spec=spec,
        build=lambda: Factorisation(network, users, items),
        task=task,
        batches=RowBatches(row_fetcher(rows, ratings, context), split, spec, device.torch),
        manifest=manifest,
        signature=row_signature(rows, manifest),
        summary=target_columns.summary(ratings, spec, inputs, split, table.name),
        files=lambda trained: {FACTORS_FILE: _stored_factors(trained, task, rows.astype(np.int32), users).to_bytes()},
    )


def _id_columns(context: TrainingContext, table: Table, spec: TrainingSpec) -> list[InputColumn]:
    """The users and the items. Those that an earlier version knew keep their codes, and new ones come after."""
    columns = [learn_column(table, name, "category", every_value=True) for name in spec.inputs]
    if context.earlier:
        for column, earlier in zip(columns, context.earlier.table, strict=False):
            known = SpellingMatcher(earlier.values, loose_zeros=True)
            new_values = [value for value in column.values if known.position(value) < 0]
            column.values[:] = [*earlier.values, *new_values]
    return columns


def _with_optimiser(spec: TrainingSpec, rows: int, size: Cost, device: Device) -> TrainingSpec:
    # The optimiser moves every vector at each step, so an epoch should have few steps: about 40.
    batch_size = int(np.clip(2 ** int(math.log2(max(rows / 40, 1))), 64, 65536))
    spec = spec.with_defaults(batch_size=batch_size, weight_decay=0.0)
    rate = interpolated(1e-2, 4e-3, ramp(rows, 10_000, 40_000))
    return with_schedule(spec, rows, size.multiplications, device, epochs=(5, 30), adam_rate=rate)


def _stored_factors(trained: nn.Module, task: Rate, rated: Array, users: int) -> StoredFactors:
    """Makes a rating one dot product and a mean. `rated` has the user's and the item's code of each training row.

    Each bias becomes a factor, which meets a 1 on the other side. An ensemble's vectors are put side by side.
    """
    members = [module for module in trained.modules() if isinstance(module, Factorisation)]
    user_parts, item_parts = [], []
    for member in members:
        # In both, the bias is the first column.
        user = member.users.weight.detach().cpu().numpy()
        item = member.items.weight.detach().cpu().numpy()
        user_parts += [user, np.ones_like(user[:, :1])]
        item_parts += [np.ones_like(item[:, :1]), item[:, 1:], item[:, :1]]
    # The network works in standard units, and the head brings those back to the ratings' own.
    mean, spread = float(task.head.mean), float(task.head.spread)
    rating_users, rated_items = rated.T
    return StoredFactors(
        users=np.hstack(user_parts) * np.float32(spread / len(members)),
        items=np.hstack(item_parts),
        mean=np.asarray(mean + spread * np.mean([member.mean.item() for member in members])),
        bounds=task.head.bounds.cpu().numpy(),
        rated=rated_items[np.argsort(rating_users, kind="stable")],
        starts=np.r_[0, np.bincount(rating_users, minlength=users + 1).cumsum()],
    )


RECIPE = Recipe(prepare)
