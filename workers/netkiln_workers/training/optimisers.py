"""Optimisers and learning-rate schedules. The learning rate is a tensor on the device, so a CUDA graph can vary it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from netkiln.specs import TrainingSpec

WARM_UP_SHARE = 0.15
# Each maps the share of the steps that are done, from 0 to 1, to a factor on the peak learning rate.
SCHEDULES: dict[str, Callable[[Tensor], Tensor]] = {
    "triangle": lambda done: torch.minimum(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE)),
    "constant": torch.ones_like,
    "cosine": lambda done: (1 + torch.cos(math.pi * done)) / 2,
    "step": lambda done: 0.1 ** ((done >= 0.5).double() + (done >= 0.75).double()),
    "inverse": lambda done: 1 / (1 + 9 * done),
}


class Optimiser:
    """Updates the weights of one network, or of a stack whose members may differ in learning rate and weight decay.

    PyTorch's optimisers take one learning rate for a whole tensor, and only AdamW reads it from the device. So there
    are two ways to make a step:

    - AdamW, where all members have the same settings, updates the weights directly.
    - Otherwise the optimiser runs at a learning rate of 1 on tensors of zeros, which then hold its updates. Every
      optimiser's update is proportional to its learning rate, so these are scaled by each member's rate and added.
    """

    def __init__(self, weights: Sequence[Tensor], specs: Sequence[TrainingSpec]) -> None:
        """There is one of `specs` for each member."""
        spec = specs[0]
        device = weights[0].device
        rates = [member.learning_rate or 0.0 for member in specs]
        decays = [member.weight_decay or 0.0 for member in specs]
        is_adamw = spec.optimiser == "adamw"

        self._weights = list(weights)
        self._clip_norm = spec.clip_norm
        self._peak_rates = torch.tensor(rates, device=device)
        self._first_peak_rate = self._peak_rates[0]  # Indexed once here, to save an operation in every step.
        self._decays = torch.tensor(decays, device=device)
        # AdamW's weight decay shrinks the weights. The other optimisers' is an L2 penalty, which joins the gradient.
        self._has_decoupled_decay = is_adamw and any(decays)
        self._has_l2_penalty = not is_adamw and any(decays)

        self._is_direct = is_adamw and len(set(rates)) == 1 and len(set(decays)) == 1
        self._updates = [] if self._is_direct else [torch.zeros_like(weight) for weight in weights]
        self._adamw_rate = torch.ones((), device=device)  # It stays 1 unless the weights are updated directly.
        self._algorithm: _FusedAdamW | _TorchOptimiser
        if self._is_direct:
            self._algorithm = _FusedAdamW(self._weights, spec, self._adamw_rate, decays[0])
        elif is_adamw:
            self._algorithm = _FusedAdamW(self._updates, spec, self._adamw_rate, 0.0)
        else:
            self._algorithm = _TorchOptimiser(self._updates, spec)

    @torch.no_grad()
    def step(self, rate_factor: Tensor) -> None:
        """Applies the gradients, at `rate_factor` times the peak learning rate, and then clears them."""
        gradients: Sequence[Any] = [weight.grad for weight in self._weights]
        if self._clip_norm:
            gradients = self._clipped(gradients, self._clip_norm)
        if self._has_l2_penalty:
            gradients = [
                gradient.addcmul(weight, _per_member(self._decays, weight))
                for gradient, weight in zip(gradients, self._weights, strict=True)
            ]
        if self._is_direct:
            torch.mul(self._first_peak_rate, rate_factor, out=self._adamw_rate)
            self._algorithm.step(gradients)
        else:
            self._algorithm.step(gradients)
            self._apply_updates(self._peak_rates * rate_factor)
        for weight in self._weights:
            weight.grad = None

    def _apply_updates(self, rates: Tensor) -> None:
        for weight, update in zip(self._weights, self._updates, strict=True):
            if self._has_decoupled_decay:
                update.addcmul_(weight, _per_member(self._decays, weight), value=-1)
            weight.addcmul_(update, _per_member(rates, weight))
            update.zero_()

    def _clipped(self, gradients: Sequence[Tensor], max_norm: float) -> list[Tensor]:
        """Clips each member's gradients by their own total norm."""
        member_count = len(self._peak_rates)
        if member_count == 1:
            norms = torch.nn.utils.get_total_norm(gradients, foreach=True)[None]
        else:
            norms_by_tensor = [gradient.reshape(member_count, -1).norm(dim=1) for gradient in gradients]
            norms = torch.stack(norms_by_tensor).norm(dim=0)
        scales = (max_norm / (norms + 1e-6)).clamp(max=1)
        return [gradient * _per_member(scales, gradient) for gradient in gradients]

    def state(self) -> Any:
        return self._algorithm.state()

    def restore(self, state: Any) -> None:
        self._algorithm.restore(state)


def _per_member(values: Tensor, stacked: Tensor) -> Tensor:
    """Shapes one value for each member so that it broadcasts over `stacked`, whose first axis counts the members."""
    return values.view(-1, *[1] * (stacked.ndim - 1))


class _FusedAdamW:
    """AdamW by a direct call of PyTorch's fused kernel, which is private.

    A small MLP's whole step takes 280 µs of CPU time this way, 310 µs with the public function `adamw` and 375 µs
    with the class `AdamW` (torch 2.13; `python -m benchmarks.training adamw`). A test holds its results to the class's.
    """

    def __init__(self, weights: list[Tensor], spec: TrainingSpec, rate: Tensor, decay: float) -> None:
        self._weights = weights
        self._rate = rate
        self._step_count = torch.zeros_like(rate)
        self._first_moments = [torch.zeros_like(weight) for weight in weights]
        self._second_moments = [torch.zeros_like(weight) for weight in weights]
        self._options: dict[str, Any] = {
            "beta1": spec.momentum or 0.0,
            "beta2": 0.99,
            "weight_decay": decay,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }

    def step(self, gradients: Sequence[Tensor]) -> None:
        self._step_count.add_(1)
        torch._fused_adamw_(
            self._weights,
            list(gradients),
            self._first_moments,
            self._second_moments,
            [],  # The largest second moments so far, which only AMSGrad keeps.
            [self._step_count] * len(gradients),
            lr=self._rate,
            **self._options,
        )

    def state(self) -> list[Tensor]:
        return [self._step_count, *self._first_moments, *self._second_moments]

    def restore(self, state: list[Tensor]) -> None:
        for tensor, saved in zip(self.state(), state, strict=True):
            tensor.copy_(saved)


class _TorchOptimiser:
    """One of `torch.optim`'s optimisers, which steps the tensors in `updates` at a learning rate of 1."""

    def __init__(self, updates: list[Tensor], spec: TrainingSpec) -> None:
        self._updates = updates
        momentum = spec.momentum or 0
        self._optimiser: optim.Optimizer
        if spec.optimiser == "rmsprop":
            self._optimiser = optim.RMSprop(updates, lr=1, momentum=momentum, capturable=updates[0].is_cuda)
        elif spec.optimiser == "adagrad":
            self._optimiser = optim.Adagrad(updates, lr=1)
        else:
            self._optimiser = optim.SGD(updates, lr=1, momentum=momentum)

    def step(self, gradients: Sequence[Tensor]) -> None:
        for update, gradient in zip(self._updates, gradients, strict=True):
            update.grad = gradient
        self._optimiser.step()

    def state(self) -> Any:
        return self._optimiser.state_dict()["state"]

    def restore(self, state: Any) -> None:
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
