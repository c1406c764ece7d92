"""Numbers for each row."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.scoring.metrics import errors, number_result
from netkiln_workers.tasks import Task


class _Unscale(nn.Module):
    def __init__(self, targets: Array, bounded: bool) -> None:
        super().__init__()
        known = np.ma.masked_invalid(targets)
        spread = known.std(axis=0).filled(0)
        self.mean = nn.Buffer(torch.from_numpy(known.mean(axis=0).filled(0)))
        self.spread = nn.Buffer(torch.from_numpy(np.where(spread > 0, spread, 1)))
        self.bounded, self.bounds = bounded, nn.Buffer(torch.tensor([known.min(), known.max()]))

    def forward(self, outputs: Tensor) -> Tensor:
        values = outputs[:, : len(self.mean)].double() * self.spread + self.mean
        return torch.minimum(torch.maximum(values, self.bounds[0]), self.bounds[1]) if self.bounded else values


class Regress(Task):
    """The network works in standard units, and the head undoes them in float64."""

    guessing_loss = 1.0
    head: _Unscale
    clamps_outputs = False
    """Whether predictions are kept within the range of the training targets."""

    def __init__(self, targets: Array, names: Sequence[str]) -> None:
        """`targets` are the training rows', as [rows, targets], with NaN for what is missing."""
        self.head, self._names = _Unscale(targets, self.clamps_outputs), names

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        wanted = ((targets - self.head.mean) / self.head.spread).float()
        return ((outputs.float() - wanted.nan_to_num()).square() * ~wanted.isnan()).mean(1)

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return errors(outputs, targets)

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(
            np.linalg.norm(np.nan_to_num(targets - outputs, posinf=np.inf) / self.head.spread.cpu().numpy(), axis=1)
        )

    def result(self, outputs: Array, targets: Array) -> JobResult:
        return number_result(outputs, targets, self._names)
