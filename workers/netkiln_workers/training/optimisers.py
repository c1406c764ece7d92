"""From gradients to new weights, with the learning rate on the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from netkiln.specs import TrainingSpec

WARM_UP_SHARE = 0.15
# The share of the highest learning rate, by the share of the steps that are done.
SCHEDULES: dict[str, Callable[[Tensor], Tensor]] = {
    "triangle": lambda done: torch.minimum(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)),
    "constant": torch.ones_like,
    "cosine": lambda done: (1 + torch.cos(math.pi * done)) / 2,
    "step": lambda done: 0.1 ** ((done >= 0.5).double() + (done >= 0.75).double()),
    "inverse": lambda done: 1 / (1 + 9 * done),
}


class Optimiser:
    """There is a spec for each member of a stack, and they may differ in learning rate and weight decay.

    PyTorch's optimisers take one rate, and only AdamW takes it from the device. But each moves in proportion to it. So
    the others, and stacks, are run at a rate of 1 on tensors of zeros, and the move is then scaled and applied.
    """

    def __init__(self, weights: Sequence[Tensor], specs: Sequence[TrainingSpec]) -> None:
        spec, device = specs[0], weights[0].device
        self._weights, self._decoupled, self._clip_norm = list(weights), spec.optimiser == "adamw", spec.clip_norm
        rates, decays = ([getattr(one, key) or 0.0 for one in specs] for key in ("learning_rate", "weight_decay"))
        self._peaks, self._decays = (torch.tensor(values, device=device) for values in (rates, decays))
        self._peak = self._peaks[0]
        self._rate, self._decaying = torch.ones((), device=device), any(decays)
        direct = self._decoupled and len({*zip(rates, decays, strict=True)}) == 1
        self._moves = [] if direct else [torch.zeros_like(one) for one in weights]
        self._rule = (
            _AdamW(self._moves or self._weights, spec, self._rate, decays[0] * direct)
            if self._decoupled
            else _Stock(self._moves, spec)
        )

    @torch.no_grad()
    def step(self, share: Tensor) -> None:
        """Uses up the gradients. `share` is of the highest learning rate."""
        gradients: Sequence[Any] = [weights.grad for weights in self._weights]
        if self._clip_norm:
            gradients = self._clipped(gradients, self._clip_norm)
        if self._decaying and not self._decoupled:
            gradients = [g.addcmul(w, _each(self._decays, w)) for g, w in zip(gradients, self._weights, strict=True)]
        if not self._moves:
            torch.mul(self._peak, share, out=self._rate)
        self._rule.step(gradients)
        rates = self._peaks * share if self._moves else self._peaks
        for weights, move in zip(self._weights, self._moves, strict=False):
            if self._decaying and self._decoupled:
                move.addcmul_(weights, _each(self._decays, weights), value=-1)
            weights.addcmul_(move, _each(rates, weights))
            move.zero_()
        for weights in self._weights:
            weights.grad = None

    def _clipped(self, gradients: Sequence[Tensor], most: float) -> list[Tensor]:
        if (members := len(self._peaks)) == 1:
            norms = torch.nn.utils.get_total_norm(gradients, foreach=True)[None]
        else:
            norms = torch.stack([one.reshape(members, -1).norm(dim=1) for one in gradients]).norm(dim=0)
        scales = (most / (norms + 1e-6)).clamp(max=1)
        return [one * _each(scales, one) for one in gradients]

    def state(self) -> Any:
        return self._rule.state()

    def restore(self, state: Any) -> None:
        self._rule.restore(state)


def _each(values: Tensor, like: Tensor) -> Tensor:
    """One value for each member, shaped to go with their weights."""
    return values.view(-1, *[1] * (like.ndim - 1))


class _AdamW:
    """AdamW by a direct call of PyTorch's fused kernel, which is private.

    A small MLP's whole step takes 280 µs of CPU time this way, 310 µs with the public function `adamw` and 375 µs
    with the class `AdamW` (torch 2.13; `python -m benchmarks.training adamw`). A test holds its results to the class's.
    """

    def __init__(self, weights: list[Tensor], spec: TrainingSpec, rate: Tensor, decay: float) -> None:
        self._weights, self._rate, self._count = weights, rate, torch.zeros_like(rate)
        self._moments = [list(map(torch.zeros_like, weights)) for _ in range(2)]
        self._options: dict[str, Any] = {
            "beta1": spec.momentum or 0.0,
            "beta2": 0.99,
            "weight_decay": decay,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }

    def step(self, gradients: Sequence[Tensor]) -> None:
        counts = [self._count.add_(1)] * len(gradients)
        torch._fused_adamw_(
            self._weights,
            list(gradients),
            self._moments[0],
            self._moments[1],
            [],
            counts,
            lr=self._rate,
            **self._options,
        )

    def state(self) -> list[Tensor]:
        return [self._count, *self._moments[0], *self._moments[1]]

    def restore(self, state: list[Tensor]) -> None:
        for own, saved in zip(self.state(), state, strict=True):
            own.copy_(saved)


class _Stock:
    def __init__(self, moves: list[Tensor], spec: TrainingSpec) -> None:
        self._moves, momentum = moves, spec.momentum or 0
        self._optimiser: optim.Optimizer
        if spec.optimiser == "rmsprop":
            self._optimiser = optim.RMSprop(moves, 1, momentum=momentum, capturable=moves[0].is_cuda)
        else:
            self._optimiser = optim.Adagrad(moves, 1) if spec.optimiser == "adagrad" else optim.SGD(moves, 1, momentum)

    def step(self, gradients: Sequence[Tensor]) -> None:
        for move, gradient in zip(self._moves, gradients, strict=True):
            move.grad = gradient
        self._optimiser.step()

    def state(self) -> Any:
        return self._optimiser.state_dict()["state"]

    def restore(self, state: Any) -> None:
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
