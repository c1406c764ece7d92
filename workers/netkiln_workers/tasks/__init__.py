"""A task says what a network's outputs mean: it has their loss, their metrics, and the head that makes them answers."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult


class Task(ABC):
    guessing_loss: float
    """The training loss of a model that has learnt nothing, by which a diverged run is recognised."""
    head: nn.Module = nn.Identity()
    """Turns the network's raw outputs into answers. It is exported with the network, so serving needs no task code."""
    batch_axis = 0
    """The axis of a batch's inputs and targets that counts its rows. Data-parallel training splits along it."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Values whose mean is the training loss, from the network's raw outputs.

        A task whose networks can be stacked must give one for each row, so that each member's mean can be taken.
        """

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Reduces the head's outputs and the targets of one batch to what the methods below need.

        Those get the results of all batches, joined along the first axis.
        """
        return outputs, targets

    @abstractmethod
    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """The metrics that are reported after each epoch. `scoring.ranking` must be able to rank models by them."""

    def result(self, outputs: Array, targets: Array) -> JobResult:
        """The full report at the end of training, which may take longer than `score`."""
        return JobResult(metrics=self.score(outputs, targets))

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        """How wrong each row is, from 0 up. Only a task that supports boosting needs this."""
        raise NotImplementedError

    def calibrate(self, outputs: Array, targets: Array) -> bool:
        """May adjust the head after training, from its outputs on the validation rows. Returns whether it did."""
        return False
