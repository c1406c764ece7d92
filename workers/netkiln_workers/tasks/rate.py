"""A user's rating of an item."""

from torch import Tensor

from netkiln_workers.tasks.regress import Regress


class Rate(Regress):
    """Answers stay within the ratings' range."""

    clamps_outputs = True

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return super().losses(outputs[:, :1], targets) + outputs[:, 1]
