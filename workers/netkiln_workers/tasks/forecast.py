"""The next values of a series."""

import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln_core.scoring.metrics import errors
from netkiln_workers.tasks import Task


class Forecast(Task):
    """Targets are [rows, 1 + horizon, targets]: first each series' spread, so that all count alike in the loss."""

    guessing_loss = 1.0

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        spread, values = targets[:, :1], targets[:, 1:]
        known = ~values.isnan()
        misses = (outputs - values.nan_to_num()) / spread
        return (torch.where(known, misses * misses, 0).sum() / known.sum()).float()

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, targets[:, 1:]

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return errors(outputs, targets)
