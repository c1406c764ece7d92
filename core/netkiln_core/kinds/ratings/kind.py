"""Plans a model of how users rate items."""

import re
from collections.abc import Iterable

from netkiln.specs import TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.column_names import normalised_name
from netkiln_core.kinds.base import format_1
from netkiln_core.kinds.base.kind import COLUMN_KEYS, Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_outline import TableOutline
from netkiln_core.kinds.base.task_rules import TaskRules
from netkiln_core.kinds.ratings.factors import FACTORS_FILE

# The usual names of the three columns, in lower case and without spaces or punctuation.
_USER_NAME = r"(user|customer|member|reviewer|reader|listener)(id|name)?|uid"
_ITEM_NAME = r"(item|movie|film|product|book|song|track|artist|game|business)(id|name|title)?|iid|isbn|asin|sku"
_RATING_NAME = r"rating|score|stars"


class RatingsKind(Kind):
    name = "ratings"
    title = "rate"
    tasks = (TaskRules("rate", "the table seems to hold users, items and ratings", losses=("squared_error",)),)
    networks = ("factors",)
    spec_keys = COLUMN_KEYS | {"ensemble"}
    files = (FACTORS_FILE,)
    graph_names = frozenset({"rows", "values"})

    def claims(self, request: TrainingRequest) -> bool:
        spec = request.spec
        if not request.data.is_document:
            return False
        if spec.task:
            return spec.task == "rate"
        if spec.network:
            return spec.network.kind == "factors"
        return _is_named_as_ratings(request.table)

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        table = request.table
        with self.naming_guess(request.spec, "rate"):
            user, item, rating = _three_columns(table)
            table.check_numbers([rating])
        return table.spec.replace(task="rate", inputs=(user, item), target=(rating,))

    def roles_left_out_quietly(self, manifest: Manifest) -> set[str]:
        return {"id", "date"}  # Most logs of ratings say when each was given.

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.ratings.pipeline import RatingsPipeline

        return RatingsPipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task == "rate"

    def upgrade_format_1(self, manifest: Manifest) -> None:
        format_1.add_readings(manifest, number_targets=True)


def _first_named(pattern: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if re.fullmatch(pattern, normalised_name(name))), None)


def _is_named_as_ratings(table: TableOutline) -> bool:
    inputs = table.spec.inputs or [column.name for column in table.non_targets if column.role not in ("date", "id")]
    return len(inputs) == 2 and all(
        [
            _first_named(_USER_NAME, inputs),
            _first_named(_ITEM_NAME, inputs),
            _first_named(_RATING_NAME, table.spec.target),
        ]
    )


def _three_columns(table: TableOutline) -> list[str]:
    """The user's, the item's and the rating's. The spec decides first, then the names, and last the columns' order."""
    chosen: list[str | None] = [*(table.spec.inputs or (None, None)), *(table.spec.target or [None])]
    if len(chosen) != 3 or len(table.columns) < 3:
        raise bad_spec(f"rate needs two inputs in {table.file}, the user and the item, and one target.")
    for place, pattern in enumerate((_USER_NAME, _ITEM_NAME, _RATING_NAME)):
        if not chosen[place]:
            chosen[place] = _first_named(pattern, (name for name in table.columns if name not in chosen))
    ids_last = sorted(table.columns, key=lambda name: table.columns[name].role == "id")
    unchosen = (name for name in ids_last if name not in chosen)
    return [name or next(unchosen) for name in chosen]
