"""Tasks say what a network's outputs mean. A new one is a class and a row in TASKS."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor, nn

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array
from netkiln_workers.tasks.classify import Classify


class Task(Protocol):
    outputs: int
    """How many numbers the network puts out for a row."""
    output_name: str
    guessing_loss: float
    """The loss of a model that has learnt nothing."""

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    def head(self) -> nn.Module:
        """Exported after the network, so that serving needs no task code."""

    def calibrate(self, outputs: Array, targets: Array) -> None:
        """Adjusts the head once training is over, from its outputs on the validation rows."""

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """Metrics, from the head's outputs."""


TASKS: dict[str, Callable[[TrainingSpec, int], Task]] = {"classify": Classify}
