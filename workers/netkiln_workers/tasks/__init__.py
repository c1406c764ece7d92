"""Tasks say what a network's outputs mean."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from netkiln.tensors import Array


class Task(ABC):
    guessing_loss: float
    """The loss of a model that has learnt nothing."""
    criterion: str
    """The metric by which lower is better."""
    head: nn.Module = nn.Identity()
    """Exported after the network, so that serving needs no task code."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """Metrics, from what `kept` gave."""

    def kept(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What `score` needs of a batch's targets and of the head's outputs."""
        return outputs, targets

    def calibrate(self, outputs: Array, targets: Array) -> None:  # noqa: B027
        """May adjust the head once training is over, from its outputs on the validation rows."""
