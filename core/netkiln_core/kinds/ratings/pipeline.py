"""A user with an item gets a rating from the graph. A user alone gets the best items, which are found here."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.alignment import aligned
from netkiln_core.kinds.base.answers import Answers, NumberAnswers, OutputColumns
from netkiln_core.kinds.base.inputs import Given, Inputs, Options
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_input import typed_columns
from netkiln_core.kinds.ratings.factors import FACTORS_FILE, StoredFactors
from netkiln_core.kinds.table.encoding import RowEncoder
from netkiln_core.kinds.table.pipeline import TablePipeline

DEFAULT_TOP = 10
MAX_TOP = 1000
_MAX_ITEMS_A_REQUEST = 1_000_000


class RatingAnswers(NumberAnswers):
    """For users alone, there are two side outputs: the top items, and their ratings with NaN after the last."""

    def __init__(self, manifest: Manifest, options: Options) -> None:
        super().__init__(manifest)
        self._options = options

    def tensor_infos(self) -> list[TensorInfo]:
        infos = super().tensor_infos()
        if self._options.top:
            infos += [TensorInfo(name="items", datatype="BYTES"), TensorInfo(name="ratings", datatype="FP64")]
        return infos

    def predictions(self, outputs: Sequence[Array]) -> list[dict[str, Any]]:
        if len(outputs) == 1:
            return super().predictions(outputs)
        _, items, ratings = outputs
        predictions = []
        for own_items, own_ratings, is_item in zip(items, ratings, ~np.isnan(ratings), strict=True):
            pairs = zip(own_items[is_item], own_ratings[is_item].tolist(), strict=True)
            predictions.append({"items": [{"item": item, "value": rating} for item, rating in pairs]})
        return predictions

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        if len(outputs) == 1:
            return super().columns(outputs)
        _, items, ratings = outputs
        is_item = ~np.isnan(ratings)
        list_starts = np.r_[0, is_item.sum(axis=1).cumsum()]
        return {
            "prediction": pa.ListArray.from_arrays(list_starts, pa.array(items[is_item], pa.string())),
            "ratings": pa.ListArray.from_arrays(list_starts, pa.array(ratings[is_item], pa.float64())),
        }


class RatingsPipeline(TablePipeline):
    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._user_column, self._item_column = self.columns
        self._user_encoder = RowEncoder(self.manifest.table[:1], warns=True)

    @cached_property
    def _factors(self) -> StoredFactors:
        return StoredFactors.from_bytes(self.version.read(FACTORS_FILE))

    @cached_property
    def _item_names(self) -> Array:
        return np.array(self.manifest.table[1].values[:], object)

    def preload(self) -> None:
        _ = self._factors

    def tensor_options(self, input_count: int, wanted_outputs: Collection[str], top: int) -> Options:
        wants_items = input_count == 1 or "items" in wanted_outputs or "ratings" in wanted_outputs
        if wants_items and not top:
            top = DEFAULT_TOP
        return super().tensor_options(input_count, wanted_outputs, top)._replace(top=top)

    def check_options(self, options: Options) -> None:
        super().check_options(options._replace(top=0))
        if not 0 <= options.top <= MAX_TOP:
            raise InvalidInput("BAD_TOP", f"top must be from 1 to {MAX_TOP:,}.")

    def check_batch(self, work: BatchPrediction) -> None:
        if not 0 <= work.top <= MAX_TOP:
            raise InvalidInput("BAD_SPEC", f"top must be from 1 to {MAX_TOP:,}.")
        super().check_batch(work)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        """Finding the top items goes through all the items, so only a few plain pairs of user and item are quick."""
        if options.top or super().is_slow(size_bytes, given, options):
            return True
        return not typed_columns(given, self.columns)

    def encode(self, given: Given, options: Options) -> Inputs:
        if options.top:  # A table's shortcut for small requests would rate the items that the rows name.
            return Pipeline.encode(self, given, options)
        return super().encode(given, options)

    def aligned(self, table: Table, options: Options, kept: Sequence[str] = ()) -> Table:
        """A table of one column can only be of users. In a wider one, a lacking item column is a mistake."""
        if options.top or len(table.names) == 1:
            return aligned(table, self.manifest, [self._user_column])
        return super().aligned(table, options)

    def encode_table(self, table: Table, options: Options) -> Inputs:
        if self._item_column in table.names:
            return super().encode_table(table, options)
        count = min(options.top or DEFAULT_TOP, len(self._item_names))
        most_users = _MAX_ITEMS_A_REQUEST // count
        if len(table) > most_users:
            raise OverLimit("TOO_MANY_ROWS", f"Ask for the top {count} of {most_users:,} users a request at most.")
        users, _ = self._user_encoder.encode(table)
        tops = [self._factors.top_items(int(user), count) for user in users[:, 0]]
        items, ratings = np.array([top.items for top in tops]), np.array([top.ratings for top in tops])
        # The graph still runs, with the unknown item, since it gives the users' embeddings.
        inputs = Inputs(rows=np.column_stack([users, np.zeros(len(users))]))
        inputs.side_outputs = np.where(np.isnan(ratings), "", self._item_names[items]), ratings
        return inputs

    def answers(self, options: Options) -> Answers:
        return RatingAnswers(self.manifest, options)
