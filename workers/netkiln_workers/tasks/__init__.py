"""Tasks say what a network's outputs mean."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult


class Task(ABC):
    guessing_loss: float
    """The loss of a model that has learnt nothing."""
    head: nn.Module = nn.Identity()
    """Exported after the network, so that serving needs no task code."""
    batch_axis = 0
    """The axis of a batch's inputs and targets that counts its rows. Data-parallel training splits along it."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Their mean is the loss. Where networks can be stacked, there is one for each row."""

    @abstractmethod
    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """Metrics, from what `for_scoring` gave."""

    def result(self, outputs: Array, targets: Array) -> JobResult:
        """The full report, which may take longer."""
        return JobResult(metrics=self.score(outputs, targets))

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """For boosting: how wrong each row is."""
        raise NotImplementedError

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What `score` needs of a batch's targets and of the head's outputs."""
        return outputs, targets

    def calibrate(self, outputs: Array, targets: Array) -> bool:
        """May adjust the head once training is over, from its outputs on the validation rows. Says if it did."""
        return False
