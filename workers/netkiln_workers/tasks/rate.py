"""Ratings: what a user thinks of an item."""

from torch import Tensor

from netkiln_workers.tasks.regress import Regress


class Rate(Regress):
    """Regression whose answers stay within the range of the training ratings.

    In training, the network gives two outputs for each row: the rating, and the L2 penalty on its user and its item.
    """

    clamps_outputs = True

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        ratings, penalties = outputs[:, :1], outputs[:, 1]
        return super().losses(ratings, targets) + penalties
