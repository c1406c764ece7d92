"""One optimiser step, written plainly. Everything that changes between steps is a tensor on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from netkiln.specs import TrainingSpec
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches, Feed
from netkiln_workers.training.devices import Device
from netkiln_workers.training.optimisers import SCHEDULES, Optimiser
from netkiln_workers.training.stacking import StackedBatches, stack


class Member(NamedTuple):
    """One network in training."""

    module: nn.Module
    batches: Batches
    spec: TrainingSpec


class Trainer:
    def __init__(self, members: Sequence[Member], task: Task, device: Device) -> None:
        """Several `members` are stacked."""
        modules, batches, specs = zip(*members, strict=True)
        spec, layout = specs[0], torch.channels_last if len(members) == 1 else torch.preserve_format
        for module in (*modules, task.head):
            module.to(device.torch, memory_format=layout)  # type: ignore[call-overload]
        self.members, self.task, self.device = members, task, device
        self.module: nn.Module = stack(modules) if len(members) > 1 else modules[0]
        self.batches: Feed = StackedBatches(batches) if len(members) > 1 else batches[0]
        self.epochs: int = spec.epochs
        self.steps, self.patience = self.epochs * len(self.batches), spec.patience or 0
        self.steps_done = torch.zeros(1, dtype=torch.int64, device=device.torch)
        self.epoch_loss, self.worst_loss = torch.zeros(2, len(members), device=device.torch)
        self.best: dict[str, Any] = {}
        """With `patience`: the best validation so far, as its score, epoch and weights."""
        self._weights, self._schedule = list(self.module.parameters()), SCHEDULES[spec.schedule]
        self._optimiser = Optimiser(self._weights, specs)

    def step(self) -> None:
        inputs, targets = self.batches.take(self.steps_done)
        with torch.autocast(self.device.torch.type, torch.bfloat16, self.device.bf16, cache_enabled=False):
            outputs = self.module(inputs)
        count = len(self.members)
        losses = self.task.losses(outputs.flatten(0, 1) if count > 1 else outputs, targets).view(count, -1).mean(1)
        gradients = torch.autograd.grad(losses.sum(), self._weights)
        self._optimiser.step(gradients, self._schedule((self.steps_done[0].double() + 0.5) / self.steps))
        self.epoch_loss += losses.detach()
        self.worst_loss.clamp_(min=losses.detach())
        self.steps_done += 1

    def state(self) -> dict[str, Any]:
        return {
            "module": self.module.state_dict(),
            "moments": self._optimiser.state(),
            "best": self.best,
            "counters": [self.steps_done, self.epoch_loss, self.worst_loss],
            "random": {self.device.torch.type: self._generator().get_rng_state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        self.best = state["best"]
        self._optimiser.restore(state["moments"])
        for counter, saved in zip(self.state()["counters"], state["counters"], strict=True):
            counter.copy_(saved)
        if (random := state["random"].get(self.device.torch.type)) is not None:
            self._generator().set_rng_state(random)

    def _generator(self) -> Any:
        return torch.cuda if self.device.is_gpu else torch
