"""Forecasting: the next values of a series."""

import torch
from torch import Tensor

from netkiln.protocol.tensors import Array
from netkiln_core.scoring.metrics import regression_metrics
from netkiln_workers.tasks import Task


class Forecast(Task):
    """Outputs are [rows, horizon, target columns], and targets are [rows, 1 + horizon, target columns].

    The targets' first step is the standard deviation of the row's series. Errors are divided by it, so that large and
    small series count alike in the loss. The other steps are the values to come, with NaN where one is missing.
    """

    guessing_loss = 1.0

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        series_std, values = targets[:, :1], targets[:, 1:]
        is_known = ~values.isnan()
        scaled_errors = (outputs - values.nan_to_num()) / series_std
        squared_errors = torch.where(is_known, scaled_errors * scaled_errors, 0)
        return (squared_errors.sum() / is_known.sum()).float()

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, targets[:, 1:]

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return regression_metrics(outputs, targets)
