"""Several dense networks of one shape as one, whose every weight, input and output has a leading axis of members.

A step then takes as many kernel launches as one member's would. The members stay independent.
"""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from netkiln.specs import TrainingSpec
from netkiln_workers.training.batches import Batch, RowBatches


def can_stack(spec: TrainingSpec) -> bool:
    return bool(spec.network and spec.network.kind in ("mlp", "perceptron"))


def stack(members: Sequence[nn.Module]) -> nn.Module:
    """The members' weights become views of the stack's, so that each can be validated and exported alone."""
    stacked = deepcopy(members[0])
    for joint, *own in zip(stacked.parameters(), *(member.parameters() for member in members), strict=True):
        joint.data = torch.stack([weights.data for weights in own])
        for weights, view in zip(own, joint.data, strict=True):
            weights.data = view
    return stacked


class StackedBatches:
    """Each member has its own rows, in its own order."""

    def __init__(self, members: Sequence[RowBatches]) -> None:
        self._members, self._each = members, max(one.size for one in members)
        self.size, steps = len(members) * self._each, max(map(len, members))
        self.rows = torch.empty(steps, len(members), self._each, dtype=torch.int64, device=members[0].device)

    def __len__(self) -> int:
        return len(self.rows)

    def shuffle(self, epoch: int) -> None:
        self.rows.copy_(torch.stack([one.order(epoch, len(self), self._each) for one in self._members], dim=1))

    def load(self, index: int) -> tuple[int, ...]:
        return ()

    def take(self, index: Tensor) -> Batch:
        inputs, targets = self._members[0].of_rows(self.rows.index_select(0, index).flatten())
        return inputs.unflatten(0, (len(self._members), -1)), targets
