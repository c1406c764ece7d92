"""One optimiser step, written plainly. Everything that changes between steps is a tensor on the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array
from netkiln_workers.tasks import Task
from netkiln_workers.training.batches import Batches
from netkiln_workers.training.devices import Device

WARM_UP_SHARE = 0.15


class Trainer:
    def __init__(
        self,
        module: nn.Module,
        task: Task,
        batches: Batches,
        spec: TrainingSpec,
        device: Device,
    ) -> None:
        assert spec.epochs and spec.learning_rate
        self.module = module.to(device.torch, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.task, self.batches, self.device, self.epochs = task, batches, device, spec.epochs
        self.steps = spec.epochs * len(batches)
        self.steps_done = torch.zeros(1, dtype=torch.int64, device=device.torch)
        self.epoch_loss = torch.zeros((), device=device.torch)
        self.worst_loss = torch.zeros((), device=device.torch)
        self.patience = spec.patience or 0
        self.best: dict[str, Any] = {}
        """With `patience`: the best validation so far, as its score, epoch and weights."""
        self._clip_norm = spec.clip_norm
        task.head.to(device.torch)
        self._peak_rate = spec.learning_rate
        self._rate = torch.zeros((), device=device.torch)
        self._optimiser = torch.optim.AdamW(
            self.module.parameters(),
            lr=self._rate,
            betas=(0.9, 0.99),
            weight_decay=spec.weight_decay or 0,
            fused=True,
            capturable=device.is_gpu,
        )

    def step(self) -> None:
        inputs, targets = self.batches.take(self.steps_done)
        done = (self.steps_done[0].double() + 0.5) / self.steps
        self._rate.copy_(self._peak_rate * torch.minimum(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)))
        with torch.autocast(self.device.torch.type, torch.bfloat16, self.device.bf16, cache_enabled=False):
            outputs = self.module(inputs)
        loss = self.task.loss(outputs, targets)
        self._optimiser.zero_grad()
        loss.backward()
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._optimiser.param_groups[0]["params"], self._clip_norm, foreach=True)
        self._optimiser.step()
        self.epoch_loss += loss.detach()
        self.worst_loss.clamp_(min=loss.detach())
        self.steps_done += 1

    def validate(self, beat: Callable[[], None], *, calibrate: bool = False) -> dict[str, float]:
        if not self.batches.validation_size:
            return {}
        if calibrate:
            self.task.calibrate(*self._validation_outputs(beat))
        return self.task.score(*self._validation_outputs(beat))

    @torch.no_grad()
    def _validation_outputs(self, beat: Callable[[], None]) -> tuple[Array, Array]:
        """In fp32, as the exported model runs."""
        self.module.eval()
        kept = []
        for inputs, targets in self.batches.validation():
            kept.append(self.task.kept(self.task.head(self.module(inputs)), targets))
            beat()
        self.module.train()
        outputs, wanted = (torch.cat(pieces).cpu().numpy() for pieces in zip(*kept, strict=True))
        return outputs, wanted

    def state(self) -> dict[str, Any]:
        return {
            "module": self.module.state_dict(),
            "moments": self._optimiser.state_dict()["state"],
            "best": self.best,
            "counters": [self.steps_done, self.epoch_loss, self.worst_loss],
            "random": {self.device.torch.type: self._generator().get_rng_state()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["module"])
        self.best = state["best"]
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state["moments"]})
        self._optimiser.param_groups[0]["lr"] = self._rate  # Loading puts a copy there.
        for counter, saved in zip(self.state()["counters"], state["counters"], strict=True):
            counter.copy_(saved)
        if (random := state["random"].get(self.device.torch.type)) is not None:
            self._generator().set_rng_state(random)

    def _generator(self) -> Any:
        return torch.cuda if self.device.is_gpu else torch
