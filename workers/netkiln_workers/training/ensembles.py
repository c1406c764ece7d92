"""Trains a model's networks: one, or an ensemble's, stacked where they can be and otherwise in turn."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.specs import Ensemble, TrainingSpec
from netkiln_workers.attempt import Attempt
from netkiln_workers.networks.initialisation import initialise
from netkiln_workers.training.batches import RowBatches
from netkiln_workers.training.devices import Device
from netkiln_workers.training.loop import fit
from netkiln_workers.training.problem import Problem
from netkiln_workers.training.stacking import can_stack
from netkiln_workers.training.step import Member, Trainer
from netkiln_workers.training.validation import outputs_of

# In boosting, the most that a row's chance of being drawn can grow.
_MAX_EMPHASIS = 8


class Averaged(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        return torch.stack([member(inputs) for member in self]).mean(0)


def joined(members: Sequence[Member]) -> nn.Module:
    return Averaged(one.module for one in members) if len(members) > 1 else members[0].module


def new_members(problem: Problem, spec: TrainingSpec) -> list[Member]:
    batches, members = problem.batches, []
    ensemble = spec.ensemble or Ensemble(size=1)
    for number in range(ensemble.size):
        torch.manual_seed(seed := spec.seed + number * 1_000_003)
        initialise(module := problem.build(), spec)
        if isinstance(batches, RowBatches):
            own = batches.fold(number, ensemble.size) if ensemble.method == "folds" and ensemble.size > 1 else batches
            members.append(Member(module, own.reseeded(seed), spec))
        else:
            members.append(Member(module, batches, spec))
    return members


def together(members: Sequence[Member], spec: TrainingSpec) -> list[Sequence[Member]]:
    in_turn = not can_stack(spec) or (spec.ensemble and spec.ensemble.method == "boosting")
    return [[one] for one in members] if in_turn else [members]


def train_members(members: Sequence[Member], problem: Problem, attempt: Attempt, device: Device) -> list[Member]:
    """Returns what to validate: each fold's network on its own rows, or else all networks as one."""
    method = problem.spec.ensemble and problem.spec.ensemble.method
    groups = together(members, problem.spec)
    for number, group in enumerate(groups):
        if number and method == "boosting":
            batches = group[0].batches
            assert isinstance(batches, RowBatches)
            torch.manual_seed(problem.spec.seed + number)
            batches.emphasis = _emphasis(joined(members[:number]), batches, problem, attempt.beat)
        torch.manual_seed(problem.spec.seed + number)
        fit(Trainer(group, problem.task, device), attempt, number, len(groups))
        for member in group:
            problem.finish(member.module)
    return list(members) if method == "folds" else [members[0]._replace(module=joined(members))]


def _emphasis(earlier: nn.Module, batches: RowBatches, problem: Problem, beat: Callable[[], None]) -> Array:
    """As in AdaBoost, the mistakes come to about half of the draws."""
    misses = problem.task.misses(*outputs_of([(earlier, batches.in_order())], problem.task, beat))
    return np.minimum(1 + misses / (misses.mean() or 1), _MAX_EMPHASIS)
