"""Numbers for each row."""

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.tensors import Array
from netkiln_workers.tasks import Task


def errors(outputs: Array, targets: Array) -> dict[str, float]:
    """Over the targets that are known."""
    misses = (outputs - targets)[~np.isnan(targets)]
    masked = np.ma.masked_invalid(targets)
    spread = ((masked - masked.mean(axis=0)) ** 2).mean()
    metrics = {"rmse": float(np.sqrt(np.mean(misses**2))), "mae": float(np.abs(misses).mean())}
    return metrics | ({"r2": float(1 - np.mean(misses**2) / spread)} if spread else {})


class _Unscale(nn.Module):
    def __init__(self, mean: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(mean), nn.Buffer(spread)

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs.double() * self.spread + self.mean


class Regress(Task):
    """The network works in standard units, and the head undoes them in float64."""

    guessing_loss = 1.0
    criterion = "rmse"
    head: _Unscale

    def __init__(self, targets: Array) -> None:
        """`targets` are the training rows', as [rows, targets]."""
        spread = np.where(targets.std(axis=0) > 0, targets.std(axis=0), 1)
        self.head = _Unscale(torch.from_numpy(targets.mean(axis=0)), torch.from_numpy(spread))

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(outputs.float(), ((targets - self.head.mean) / self.head.spread).float())

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return errors(outputs, targets)
