"""Trains several dense networks of one shape as a single network, called a stack.

Each of a stack's weights, inputs and outputs has a leading axis that counts its members. A step then takes only as many
kernel launches as one member's would, and the members stay independent of each other.
"""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from netkiln.specs import Mlp, Perceptron, TrainingSpec
from netkiln_workers.training.batches import Batch, RowBatches


def can_stack(spec: TrainingSpec) -> bool:
    return isinstance(spec.network, Mlp | Perceptron)


def stack(members: Sequence[nn.Module]) -> nn.Module:
    """Returns the stack. The members' weights become views of its own, so each can be validated and exported alone."""
    stacked = deepcopy(members[0])
    weights_by_member = [member.parameters() for member in members]
    for stacked_weight, *member_weights in zip(stacked.parameters(), *weights_by_member, strict=True):
        stacked_weight.data = torch.stack([weight.data for weight in member_weights])
        for weight, view in zip(member_weights, stacked_weight.data, strict=True):
            weight.data = view
    return stacked


class StackedBatches:
    """The `Feed` of a stack, in which each member has its own rows in its own order.

    Inputs are [members, rows, ...]. Targets are flat, with one member's after another's.
    """

    def __init__(self, members: Sequence[RowBatches]) -> None:
        self._members = members
        self._rows_per_member = max(member.size for member in members)
        self.size = len(members) * self._rows_per_member
        steps = max(len(member) for member in members)
        shape = (steps, len(members), self._rows_per_member)
        self.epoch_rows = torch.empty(shape, dtype=torch.int64, device=members[0].device)

    def __len__(self) -> int:
        return len(self.epoch_rows)

    def shuffle(self, epoch: int) -> None:
        orders = [member.order(epoch, len(self), self._rows_per_member) for member in self._members]
        self.epoch_rows.copy_(torch.stack(orders, dim=1))

    def load(self, index: int) -> tuple[int, ...]:
        return ()

    def take(self, index: Tensor) -> Batch:
        rows = self.epoch_rows.index_select(0, index).flatten()
        inputs, targets = self._members[0].fetch_augmented(rows)  # All members draw from the same data.
        return inputs.unflatten(0, (len(self._members), -1)), targets
