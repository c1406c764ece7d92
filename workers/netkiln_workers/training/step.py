"""One optimiser step, written plainly.

Everything that changes between steps is a tensor on the device, so that the step can be captured as a CUDA graph.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, distributed, nn

from netkiln.specs import TrainingSpec
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches, Feed, RowBatches
from netkiln_workers.training.devices import Device
from netkiln_workers.training.optimisers import SCHEDULES, Optimiser
from netkiln_workers.training.stacking import StackedBatches, stack
from netkiln_workers.training.streaming import Prefetched, Streamed


class Member(NamedTuple):
    """One network in training: a model's only one, one of an ensemble, or one of a sweep's trials."""

    module: nn.Module
    batches: Batches
    spec: TrainingSpec


class BestEpoch(NamedTuple):
    """For early stopping: the epoch with the lowest validation loss so far."""

    validation_loss: float
    epoch: int
    weights: dict[str, Tensor]


class Trainer:
    """The state of one training run, and the step that advances it."""

    def __init__(self, members: Sequence[Member], task: Task, device: Device) -> None:
        """Moves the networks to the device. Several `members` are trained as one stack."""
        self.members = members
        self.task = task
        self.device = device
        self.spec = spec = members[0].spec
        assert spec.epochs and spec.schedule

        torch.set_num_threads(spec.threads or torch.get_num_threads())
        layout = torch.contiguous_format if spec.layout == "channels_first" else torch.channels_last
        modules = [member.module for member in members]
        for module in (*modules, task.head):
            module.to(device.torch, memory_format=layout)  # type: ignore[call-overload]
        self.module = stack(modules) if len(modules) > 1 else modules[0]
        self.batches = _feed_for(members)

        steps_per_epoch = len(self.batches)
        self.epochs = spec.epochs
        self.steps = self.epochs * steps_per_epoch
        self.patience = spec.patience or 0
        self.best: BestEpoch | None = None
        self.losses = torch.zeros(steps_per_epoch, len(members), device=device.torch)
        """Each member's training loss at each step of the current epoch."""
        self.peak_loss = torch.zeros(len(members), device=device.torch)
        """Each member's highest training loss in the earlier epochs."""
        self._index = torch.zeros(1, dtype=torch.int64, device=device.torch)
        """The position of the next step in its epoch."""
        self._rate_factors = torch.zeros(steps_per_epoch, device=device.torch)
        """The schedule's factor on the learning rate at each step of the current epoch."""
        self._schedule = SCHEDULES[spec.schedule]
        self._uses_bf16 = spec.precision == "bf16"
        self._optimiser = Optimiser(list(self.module.parameters()), [member.spec for member in members])

        self._is_distributed = distributed.is_initialized()
        self._forward = self.module
        if self._is_distributed:
            # `broadcast_buffers` is deprecated, but torch 2.11 does not have its replacement.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self._forward = nn.parallel.DistributedDataParallel(self.module, broadcast_buffers=False)

    def begin_epoch(self, epoch: int, index: int = 0) -> None:
        """Prepares the epoch's order of rows and learning rates. A resumed run begins at a later step, `index`."""
        self.batches.shuffle(epoch)
        steps_per_epoch = len(self.batches)
        steps = torch.arange(epoch * steps_per_epoch, (epoch + 1) * steps_per_epoch, dtype=torch.float64)
        # Taken at the middle of each step, so that neither the first nor the last has a learning rate of zero.
        self._rate_factors.copy_(self._schedule((steps + 0.5) / self.steps))
        self.peak_loss.clamp_(min=self.losses.amax(0))
        self.losses[index:] = 0
        self._index.fill_(index)

    def step(self) -> None:
        inputs, targets = self.batches.take(self._index)
        if self._is_distributed:  # Every process draws the same batch, and keeps its own part.
            ranks, rank = distributed.get_world_size(), distributed.get_rank()
            inputs = inputs.chunk(ranks, self.task.batch_axis)[rank]
            targets = targets.chunk(ranks, self.task.batch_axis)[rank]

        # Autocast's cache of converted weights cannot be used in a CUDA graph.
        with torch.autocast(self.device.torch.type, torch.bfloat16, enabled=self._uses_bf16, cache_enabled=False):
            outputs = self._forward(inputs)
        member_count = len(self.members)
        if member_count > 1:
            outputs = outputs.flatten(0, 1)
        losses = self.task.losses(outputs, targets)

        # The gradient of the sum of the members' mean losses, so each member gets the gradient that it would alone.
        losses.backward(torch.full_like(losses, member_count / losses.numel()))
        self._optimiser.step(self._rate_factors.index_select(0, self._index).squeeze())

        member_losses = losses.detach().view(1, member_count, -1).mean(2)
        self.losses.index_copy_(0, self._index, member_losses)
        self._index.add_(1).remainder_(len(self.losses))

    def state(self) -> dict[str, Any]:
        """What a checkpoint holds. It is made of plain containers, so that it can be loaded without running code."""
        return {
            "module": self.module.state_dict(),
            "moments": self._optimiser.state(),
            "best": self.best._asdict() if self.best else {},
            "losses": [self.losses, self.peak_loss],
            "random": {self.device.torch.type: self._rng_module().get_rng_state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        self._optimiser.restore(state["moments"])
        # An older release's checkpoint scores its best epoch on another scale, which later epochs cannot be held to.
        self.best = BestEpoch(**state["best"]) if "validation_loss" in state["best"] else None
        losses, peak_loss = state["losses"]
        self.losses.copy_(losses)
        self.peak_loss.copy_(peak_loss)
        rng_state = state["random"].get(self.device.torch.type)
        if rng_state is not None:  # There is none if the checkpoint comes from another kind of device.
            self._rng_module().set_rng_state(rng_state)

    def _rng_module(self) -> Any:
        return torch.cuda if self.device.is_gpu else torch


def _feed_for(members: Sequence[Member]) -> Feed:
    first = members[0].batches
    if not isinstance(first, RowBatches):
        assert len(members) == 1, "Only members that train on rows can be stacked."
        return first
    feed: RowBatches | StackedBatches = first
    if len(members) > 1:
        feed = StackedBatches([cast(RowBatches, member.batches) for member in members])
    if isinstance(first.fetch, Streamed):
        return Prefetched(feed, first.fetch, first.augment, len(members))
    return feed
