"""The file of a ratings model from which a user's top items are found without running the graph for every item."""

from io import BytesIO
from typing import NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array

FACTORS_FILE = "factors.npz"


class TopItems(NamedTuple):
    items: Array
    """Positions in the manifest's list of items, best first."""
    ratings: Array
    """NaN once the items that the user has not rated run out."""


class StoredFactors(NamedTuple):
    """A rating is `mean` plus the product of a user's row and an item's. Row 0 is for one that training never saw."""

    users: Array
    items: Array
    mean: Array
    bounds: Array
    """The lowest and the highest rating."""
    rated: Array
    """The items that each user rated in training, one user after another."""
    starts: Array
    """Where each user's items start in `rated`, and last where they all end."""

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredFactors":
        return cls(**np.load(BytesIO(content)))

    def to_bytes(self) -> bytes:
        file = BytesIO()
        np.savez(file, **self._asdict())
        return file.getvalue()

    def top_items(self, user: int, count: int) -> TopItems:
        """The best of the items that the user has not rated."""
        scores = self.items @ self.users[user]
        scores[self.rated[self.starts[user] : self.starts[user + 1]]] = -np.inf
        scores = scores[1:]
        best = np.argpartition(-scores, count - 1)[:count]
        best = best[np.argsort(-scores[best], kind="stable")]
        best_scores = scores[best].astype(float)
        ratings = (best_scores + self.mean).clip(*self.bounds)
        return TopItems(best, np.where(np.isinf(best_scores), np.nan, ratings))
