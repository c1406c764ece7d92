"""Runs networks over rows without training them, in fp32, as the exported model runs."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import nn

from netkiln.protocol.tensors import Array
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batch
from netkiln_workers.training.step import Member


@torch.no_grad()
def outputs_of(runs: Iterable[tuple[nn.Module, Iterable[Batch]]], task: Task, beat: Callable[[], None]) -> list[Array]:
    """What the task keeps of the outputs and of the targets."""
    kept = []
    for module, batches in runs:
        module.eval()
        for inputs, targets in batches:
            kept.append(task.kept(task.head(module(inputs)), targets))
            beat()
        module.train()
    return [torch.cat(pieces).cpu().numpy() for pieces in zip(*kept, strict=True)]


def held_out(members: Sequence[Member], task: Task, beat: Callable[[], None]) -> list[Array]:
    """Each member on its own validation rows; nothing if there are none."""
    return outputs_of(
        [(one.module, one.batches.validation()) for one in members if one.batches.validation_size], task, beat
    )
