"""Runs networks over rows without training them. It is done in fp32, as in the exported model."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import nn

from netkiln.protocol.tensors import Array
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batch
from netkiln_workers.training.step import Member


@torch.no_grad()
def predict(runs: Iterable[tuple[nn.Module, Iterable[Batch]]], task: Task, beat: Callable[[], None]) -> list[Array]:
    """Runs each network on its batches. Returns the outputs and the targets of all of them, as `task.score` takes them.

    The list is empty if there are no batches. `beat` is called after each batch, to show that the job is alive.
    """
    all_outputs = []
    all_targets = []
    for module, batches in runs:
        module.eval()
        for inputs, targets in batches:
            outputs, targets = task.for_scoring(task.head(module(inputs)), targets)
            all_outputs.append(outputs)
            all_targets.append(targets)
            beat()
        module.train()
    if not all_outputs:
        return []
    return [torch.cat(all_outputs).cpu().numpy(), torch.cat(all_targets).cpu().numpy()]


def validation_outputs(members: Sequence[Member], task: Task, beat: Callable[[], None]) -> list[Array]:
    """`predict`, with each member on its own validation rows."""
    runs = [(member.module, member.batches.validation()) for member in members if member.batches.validation_size]
    return predict(runs, task, beat)
