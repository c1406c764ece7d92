"""Regression: one or more numbers for each row."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.scoring.metrics import number_result, regression_metrics
from netkiln_workers.tasks import Task


class _Unstandardise(nn.Module):
    """Turns standardised outputs back into the targets' own units, in float64."""

    def __init__(self, targets: Array, clamps: bool) -> None:
        super().__init__()
        known = np.ma.masked_invalid(targets)
        std = known.std(axis=0).filled(0)
        self.clamps = clamps
        # Weights files store these three under these names. `spread` is each target's standard deviation.
        self.mean = nn.Buffer(torch.from_numpy(known.mean(axis=0).filled(0)))
        self.spread = nn.Buffer(torch.from_numpy(np.where(std > 0, std, 1)))
        self.bounds = nn.Buffer(torch.tensor([known.min(), known.max()]))

    def forward(self, outputs: Tensor) -> Tensor:
        values = outputs[:, : len(self.mean)].double() * self.spread + self.mean
        if self.clamps:
            return torch.minimum(torch.maximum(values, self.bounds[0]), self.bounds[1])
        return values


class Regress(Task):
    """The network learns to predict standardised targets, by their mean squared error."""

    guessing_loss = 1.0
    head: _Unstandardise
    clamps_outputs = False
    """Whether predictions are kept within the range of the training targets."""

    def __init__(self, targets: Array, names: Sequence[str]) -> None:
        """`targets` are those of the training rows, as [rows, target columns], with NaN where one is missing."""
        self.head = _Unstandardise(targets, self.clamps_outputs)
        self._names = names

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        standardised = ((targets - self.head.mean) / self.head.spread).float()
        squared_errors = (outputs.float() - standardised.nan_to_num()).square()
        is_known = ~standardised.isnan()
        return (squared_errors * is_known).mean(1)

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return regression_metrics(outputs, targets)

    def result(self, outputs: Array, targets: Array) -> JobResult:
        return number_result(outputs, targets, self._names)

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """The length of each row's vector of standardised errors. A missing target has an error of 0."""
        residuals = np.nan_to_num(targets - outputs, posinf=np.inf)
        return np.asarray(np.linalg.norm(residuals / self.head.spread.cpu().numpy(), axis=1))
