"""Trains a model's one network, or the members of its ensemble: stacked where they can be, and otherwise in turn."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Ensemble, TrainingSpec
from netkiln_workers.attempt import Attempt
from netkiln_workers.networks.initialisation import initialise
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import RowBatches
from netkiln_workers.training.devices import Device
from netkiln_workers.training.loop import fit
from netkiln_workers.training.problem import Problem
from netkiln_workers.training.stacking import can_stack
from netkiln_workers.training.step import Member, Trainer
from netkiln_workers.training.validation import predict

# In boosting, a row is at most this many times as likely to be drawn as one without any error.
_MAX_SAMPLING_WEIGHT = 8
# Members' seeds are this far apart, so that jobs with neighbouring seeds share no member.
_SEED_STRIDE = 1_000_003


class Averaged(nn.ModuleList):
    """The mean of its members' raw outputs."""

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self]).mean(0)


def averaged(members: Sequence[Member]) -> nn.Module:
    """The members' networks as one module."""
    if len(members) == 1:
        return members[0].module
    return Averaged(member.module for member in members)


def new_members(problem: Problem, spec: TrainingSpec) -> list[Member]:
    """Builds the untrained networks, each with its own initial weights, order of rows and, with folds, split."""
    ensemble = spec.ensemble or Ensemble(size=1)
    members = []
    for number in range(ensemble.size):
        seed = spec.seed + number * _SEED_STRIDE
        torch.manual_seed(seed)
        module = problem.build()
        initialise(module, spec)
        batches = problem.batches
        if isinstance(batches, RowBatches):
            if ensemble.method == "folds" and ensemble.size > 1:
                batches = batches.fold(number, ensemble.size)
            batches = batches.reseeded(seed)
        members.append(Member(module, batches, spec))
    return members


def training_groups(members: Sequence[Member], spec: TrainingSpec) -> list[Sequence[Member]]:
    """Groups the members that train at the same time: all in one stack, or else each alone."""
    is_boosting = spec.ensemble is not None and spec.ensemble.method == "boosting"
    if can_stack(spec) and not is_boosting:
        return [members]
    return [[member] for member in members]


def train_members(members: Sequence[Member], problem: Problem, attempt: Attempt, device: Device) -> list[Member]:
    """Trains all members, and returns the members to validate.

    With folds, those are the members themselves, since each has held out other rows. Otherwise it is their average.
    """
    spec = problem.spec
    method = spec.ensemble.method if spec.ensemble else None
    groups = training_groups(members, spec)
    for number, group in enumerate(groups):
        if method == "boosting" and number > 0:
            batches = group[0].batches
            assert isinstance(batches, RowBatches)
            torch.manual_seed(spec.seed + number)  # Finding the errors draws random augmentations.
            batches.sampling_weights = _boosting_weights(
                averaged(members[:number]), batches, problem.task, attempt.beat
            )
        torch.manual_seed(spec.seed + number)
        fit(Trainer(group, problem.task, device), attempt, run=number, runs=len(groups))
        for member in group:
            problem.finish(member.module)
    if method == "folds":
        return list(members)
    return [members[0]._replace(module=averaged(members))]


def _boosting_weights(trained: nn.Module, batches: RowBatches, task: Task, beat: Callable[[], None]) -> Array:
    """A weight for each training row. As in AdaBoost, the errors of `trained` get about half of the total."""
    outputs, targets = predict([(trained, batches.unshuffled_training())], task, beat)
    errors = task.row_errors(outputs, targets)
    return np.minimum(1 + errors / (errors.mean() or 1), _MAX_SAMPLING_WEIGHT)
