"""A toy kind, on the serving side: it labels a table's lone column of angles, which it reads as points on a circle."""

import numpy as np

from netkiln_core.formats.tables.parsing import read_numbers
from netkiln_core.kinds.base.inputs import Inputs
from netkiln_core.kinds.base.kind import COLUMN_KEYS, Kind
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.kinds.base.task_rules import CLASSIFY


def points_of(degrees):
    radians = np.radians(np.nan_to_num(degrees))
    return np.column_stack([np.sin(radians), np.cos(radians)]).astype(np.float32)


class CompassPipeline(Pipeline):
    def encode_table(self, table, options):
        degrees, errors = read_numbers(table, "degrees")
        return Inputs(points=points_of(degrees)).with_errors(errors)

    def examples(self, rows):
        return Inputs(points=points_of(np.zeros(rows)))


class CompassKind(Kind):
    name = "compass"
    title = "angles"
    tasks = (CLASSIFY,)
    networks = ("mlp",)
    spec_keys = COLUMN_KEYS

    def claims(self, request):
        return [column.name for column in request.data.first_part.columns][:1] == ["degrees"]

    def plan(self, request):
        return request.table.spec.with_defaults(task="classify", inputs=("degrees",))

    def pipeline(self, version):
        return CompassPipeline(version)
