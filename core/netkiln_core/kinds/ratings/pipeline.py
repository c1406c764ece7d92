"""From users and items to ratings, and from users alone to their top items."""

from collections.abc import Callable, Sequence
from functools import cached_property
from io import BytesIO

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.alignment import aligned
from netkiln_core.kinds.base.column_pipeline import ColumnPipeline
from netkiln_core.kinds.base.pipeline import Given, Inputs, Options
from netkiln_core.kinds.base.table_input import typed_columns
from netkiln_core.kinds.ratings.kind import FACTORS_FILE
from netkiln_core.kinds.table.encoding import RowEncoder
from netkiln_core.kinds.table.pipeline import TablePipeline


class RatingsPipeline(TablePipeline):
    """A user with an item gets a rating from the graph. A user alone gets the best items, which are found here."""

    def __init__(self, manifest: Manifest, read: Callable[[str], bytes]) -> None:
        super().__init__(manifest)
        self._factors = dict(np.load(BytesIO(read(FACTORS_FILE))))
        self._users = RowEncoder(manifest.table[:1], warns=True)

    @cached_property
    def _items(self) -> Array:
        return np.array(self._manifest.table[1].values[:], object)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return (
            bool(options.top) or super().is_slow(size_bytes, given, options) or not typed_columns(given, self.columns)
        )

    def encode(self, given: Given, options: Options) -> Inputs:
        return ColumnPipeline.encode(self, given, options) if options.top else super().encode(given, options)

    def aligned(self, table: Table, options: Options, also: Sequence[str] = (), spared: Sequence[str] = ()) -> Table:
        """A table of one column can only be of users. In a wider one, a lacking item column is a mistake."""
        if (options.top or len(table.names) == 1) and not also:
            return aligned(table, self._manifest, self.columns[:1])
        return super().aligned(table, options, also)

    def encode_table(self, table: Table, options: Options) -> Inputs:
        if self.columns[1] in table.names:
            return super().encode_table(table, options)
        count = min(options.top or DEFAULT_TOP, len(self._items))
        if not 0 <= options.top <= MAX_TOP:
            raise InvalidInput("BAD_TOP", f"top must be from 1 to {MAX_TOP:,}.")
        if len(table) > (most := 1_000_000 // count):
            raise OverLimit("TOO_MANY_ROWS", f"Ask for the top {count} of {most:,} users a request at most.")
        users = self._users.encode(table)[0]
        items, ratings = map(np.array, zip(*(self._best(int(user), count) for user in users[:, 0]), strict=True))
        inputs = Inputs(rows=np.column_stack([users, np.zeros(len(users))]))
        inputs.side_outputs = np.where(np.isnan(ratings), "", self._items[items]), ratings
        return inputs

    def _best(self, user: int, count: int) -> tuple[Array, Array]:
        """NaN past the last item that the user has not rated."""
        factors = self._factors
        scores = factors["items"] @ factors["users"][user]
        scores[factors["rated"][factors["starts"][user] : factors["starts"][user + 1]]] = -np.inf
        best = np.argpartition(-scores[1:], count - 1)[:count]
        best = best[np.argsort(-scores[1:][best], kind="stable")]
        found = scores[1:][best].astype(float)
        return best, np.where(np.isinf(found), np.nan, (found + factors["mean"]).clip(*factors["bounds"]))


DEFAULT_TOP, MAX_TOP = 10, 1000
