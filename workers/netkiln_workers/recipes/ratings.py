"""Predicting what users think of items."""

import math
from io import BytesIO

import numpy as np
from torch import nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Factors, TrainingSpec
from netkiln_core.formats.labels import Labels, Matcher
from netkiln_core.kinds.ratings.factors import FACTORS_FILE
from netkiln_core.kinds.table.encoding import learn_column
from netkiln_core.sizing.costs import Cost
from netkiln_workers.networks.factors import Factorisation
from netkiln_workers.recipes import targets as target_columns
from netkiln_workers.recipes.source_table import training_table
from netkiln_workers.recipes.table import encoded, signature
from netkiln_workers.tasks.rate import Rate
from netkiln_workers.training.batches import RowBatches, split_rows
from netkiln_workers.training.defaults import with_schedule
from netkiln_workers.training.devices import check_memory
from netkiln_workers.training.problem import Problem, TrainingContext, placed


def prepare(context: TrainingContext, spec: TrainingSpec) -> Problem:
    table, device = training_table(context, spec, {}), context.device
    ratings, known = target_columns.training_targets(context.attempt, table, spec)
    assert not isinstance(ratings, Labels)
    columns = [learn_column(table, name, "category", every_value=True) for name in spec.inputs]
    for column, before in zip(columns, context.earlier.table if context.earlier else (), strict=False):
        old = Matcher(before.values, loose_zeros=True)
        column.values[:] = [*before.values, *(value for value in column.values if old.position(value) < 0)]
    rows, manifest = encoded(context, table, columns)
    rows, (users, items) = rows[known], (len(column.values) for column in columns)
    manifest.outputs.add(name="values", datatype="FP64", shape=[-1, 1])

    network = spec.network or Factors()
    assert isinstance(network, Factors)
    size = Cost((users + items + 2) * (network.size + 1), 100 * network.size, 4 * network.size)
    # A step moves every vector, so an epoch should take few of them.
    batch_size = int(np.clip(2 ** int(math.log2(max(len(rows) / 40, 1))), 64, 65536))
    spec = spec.but(network=network).filled(batch_size=batch_size, weight_decay=0.0)
    rate = 4e-3 if len(rows) > 20_000 else 1e-2
    spec = with_schedule(spec, len(rows), size.multiplications, device, epochs=(5, 30), adam_rate=rate)
    check_memory(spec, size, 0, device)

    split = split_rows(target_columns.strata(ratings), spec.validation_fraction or 0, spec.seed)
    task, inputs = (
        Rate(ratings[split[0]], spec.target),
        f"{users:,} of {spec.inputs[0]!r} and {items:,} of {spec.inputs[1]!r}",
    )
    return Problem(
        spec,
        lambda: Factorisation(network, users, items),
        task,
        RowBatches(placed(rows, ratings, context), split, spec, device.torch),
        manifest,
        signature(rows, manifest),
        target_columns.summary(ratings, spec, inputs, split, table.name),
        files=lambda trained: {FACTORS_FILE: _factors(trained, task, rows.astype(np.int32), users)},
    )


def _factors(trained: nn.Module, task: Rate, rated: Array, users: int) -> bytes:
    """With the biases as two more factors, and an ensemble's side by side, a rating is one product and the mean."""
    members = [one for one in trained.modules() if isinstance(one, Factorisation)]
    mean, spread = float(task.head.mean), float(task.head.spread)
    by_user, by_item = [], []
    for member in members:
        user, item = (table.weight.detach().cpu().numpy() for table in (member.users, member.items))
        by_user += [user, np.ones_like(user[:, :1])]
        by_item += [np.ones_like(item[:, :1]), item[:, 1:], item[:, :1]]
    np.savez(
        file := BytesIO(),
        users=np.hstack(by_user) * np.float32(spread / len(members)),
        items=np.hstack(by_item),
        mean=mean + spread * np.mean([member.mean.item() for member in members]),
        bounds=task.head.bounds.cpu().numpy(),
        rated=rated[np.argsort(rated[:, 0], kind="stable"), 1],
        starts=np.r_[0, np.bincount(rated[:, 0], minlength=users + 1).cumsum()],
    )
    return file.getvalue()
