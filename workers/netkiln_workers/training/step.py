"""One optimiser step, written plainly. Everything that changes between steps is a tensor on the device."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import distributed, nn

from netkiln.specs import TrainingSpec
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches, Feed, RowBatches
from netkiln_workers.training.devices import Device
from netkiln_workers.training.optimisers import SCHEDULES, Optimiser
from netkiln_workers.training.stacking import StackedBatches, stack
from netkiln_workers.training.streaming import Prefetched, Streamed


class Member(NamedTuple):
    """One network in training."""

    module: nn.Module
    batches: Batches
    spec: TrainingSpec


class Trainer:
    def __init__(self, members: Sequence[Member], task: Task, device: Device) -> None:
        """Several `members` are stacked."""
        modules, batches, specs = zip(*members, strict=True)
        self.spec = spec = specs[0]
        torch.set_num_threads(spec.threads or torch.get_num_threads())
        layout = torch.contiguous_format if spec.layout == "channels_first" else torch.channels_last
        for module in (*modules, task.head):
            module.to(device.torch, memory_format=layout)  # type: ignore[call-overload]
        self.members, self.task, self.device = members, task, device
        self.module: nn.Module = stack(modules) if len(members) > 1 else modules[0]
        self.batches: Feed = StackedBatches(batches) if len(members) > 1 else batches[0]
        if isinstance(batches[0], RowBatches) and isinstance(batches[0].fetch, Streamed):
            self.batches = Prefetched(self.batches, batches[0], len(members))
        self.epochs: int = spec.epochs
        self.steps, self.patience = self.epochs * len(self.batches), spec.patience or 0
        self.index = torch.zeros(1, dtype=torch.int64, device=device.torch)
        """Of the next step, in its epoch."""
        self.losses = torch.zeros(len(self.batches), len(members), device=device.torch)
        """Of each step of this epoch."""
        self.worst_loss = torch.zeros(len(members), device=device.torch)
        self.best: dict[str, Any] = {}
        """With `patience`: the best validation so far, as its score, epoch and weights."""
        self._shares = torch.zeros(len(self.batches), device=device.torch)
        self._weights, self._bf16 = list(self.module.parameters()), spec.precision == "bf16"
        self._optimiser = Optimiser(self._weights, specs)
        self._ranks = distributed.get_world_size() if distributed.is_initialized() else 0
        self._forward: nn.Module = self.module
        if self._ranks:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.11 lacks the new name.
                self._forward = nn.parallel.DistributedDataParallel(self.module, broadcast_buffers=False)

    def begin_epoch(self, epoch: int, index: int = 0) -> None:
        """A resumed run begins at a later `index`."""
        self.batches.shuffle(epoch)
        steps = torch.arange(epoch * len(self.batches), (epoch + 1) * len(self.batches), dtype=torch.float64)
        self._shares.copy_(SCHEDULES[self.spec.schedule]((steps + 0.5) / self.steps))
        self.worst_loss.clamp_(min=self.losses.amax(0))
        self.losses[index:] = 0
        self.index.fill_(index)

    def step(self) -> None:
        inputs, targets = self.batches.take(self.index)
        if self._ranks:  # Every process draws the same batch, and takes its share.
            axis = self.task.batch_axis
            inputs, targets = (one.chunk(self._ranks, axis)[distributed.get_rank()] for one in (inputs, targets))
        with torch.autocast(self.device.torch.type, torch.bfloat16, self._bf16, cache_enabled=False):
            outputs = self._forward(inputs)
        count = len(self.members)
        losses = self.task.losses(outputs.flatten(0, 1) if count > 1 else outputs, targets)
        losses.backward(torch.full_like(losses, count / losses.numel()))  # Of the sum of the members' means.
        self._optimiser.step(self._shares.index_select(0, self.index).squeeze())
        self.losses.index_copy_(0, self.index, losses.detach().view(1, count, -1).mean(2))
        self.index.add_(1).remainder_(len(self.losses))

    def state(self) -> dict[str, Any]:
        return {
            "module": self.module.state_dict(),
            "moments": self._optimiser.state(),
            "best": self.best,
            "losses": [self.losses, self.worst_loss],
            "random": {self.device.torch.type: self._generator().get_rng_state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        # An older release's checkpoint scores its best epoch on another scale, which later epochs cannot be held to.
        self.best = state["best"] if "validation_loss" in state["best"] else {}
        self._optimiser.restore(state["moments"])
        for own, saved in zip(self.state()["losses"], state["losses"], strict=True):
            own.copy_(saved)
        if (random := state["random"].get(self.device.torch.type)) is not None:
            self._generator().set_rng_state(random)

    def _generator(self) -> Any:
        return torch.cuda if self.device.is_gpu else torch
