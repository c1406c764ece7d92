"""Plans a forecaster: which columns hold the time, the series' names and the values."""

from collections.abc import Sequence

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.manifests import InputForm
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.column_names import match_name
from netkiln_core.kinds.base import format_1
from netkiln_core.kinds.base.kind import COLUMN_KEYS, RECURRENT_NETWORKS, Kind, TrainingRequest, bad_spec
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_outline import TableOutline
from netkiln_core.kinds.base.task_rules import TaskRules
from netkiln_core.kinds.forecast.files import RECENT_FILE

_CALENDAR_COLUMNS = ("year", "month", "day", "hour", "minute")
_COUNTER_COLUMNS = ("date", "time", "timestamp", "ds", "t", "step")
_FORECAST = TaskRules(
    "forecast", "the table has only dates beside its target, or a key of forecasts is set", losses=("squared_error",)
)


class ForecastKind(Kind):
    name = "forecast"
    title = "forecast"
    tasks = (_FORECAST,)
    networks = RECURRENT_NETWORKS
    spec_keys = COLUMN_KEYS | {"ensemble", "window", "time_column", "series_column", "horizon"}
    column_keys = ("target", "inputs", "time_column", "series_column")
    inherited_keys = frozenset({"window", "horizon"})
    ensemble_methods = ("restarts",)
    files = (RECENT_FILE,)
    graph_names = frozenset({"history", "forecast"})

    def claims(self, request: TrainingRequest) -> bool:
        spec = request.spec
        if not request.data.is_document:
            return False
        if spec.task:
            return spec.task == "forecast"
        if spec.horizon:
            return True
        if not request.seems_a_table:
            return False
        roles_beside_target = {column.role for column in request.table.non_targets} - {"id"}
        return bool(spec.time_column) or roles_beside_target == {"date"}

    def plan(self, request: TrainingRequest) -> TrainingSpec:
        table = request.table
        spec = table.spec.replace(time_column=table.find("time_column", table.spec.time_column))
        if spec.series_column:
            spec = spec.replace(series_column=table.find("series_column", [spec.series_column])[0])
            table.check_not_targets([spec.series_column or ""])
        table.check_not_targets(spec.time_column)
        with self.naming_guess(spec, "forecast"):
            return _with_columns(table, spec)

    def check_spec(self, spec: TrainingSpec) -> None:
        if isinstance(spec.network, Rnn) and spec.network.embedding:
            raise bad_spec("spec.network.embedding is for tokens, which a forecast has none of. Leave it out.")

    def advice_on_unused_columns(self, spec: TrainingSpec) -> str:
        return "" if spec.series_column else "If a column tells several series apart, set series_column."

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.WHOLE_TABLE

    def pipeline(self, version: Version) -> Pipeline:
        from netkiln_core.kinds.forecast.pipeline import ForecastPipeline

        return ForecastPipeline(version)

    def recognises(self, manifest: Manifest) -> bool:
        return manifest.task == "forecast"

    def upgrade_format_1(self, manifest: Manifest) -> None:
        spec, grid = manifest.spec, manifest.series
        format_1.add_numbers(manifest, [*spec.target, *spec.inputs])
        if len(spec.time_column) == 1 and grid.unit != "number":
            format_1.add_date(manifest, spec.time_column[0], grid)
            is_hourly_or_finer = grid.unit == "seconds" and grid.step <= 3600
            grid.clock = "elapsed" if is_hourly_or_finer else "zone"
        else:
            format_1.add_numbers(manifest, spec.time_column)


def _with_columns(table: TableOutline, spec: TrainingSpec) -> TrainingSpec:
    """Columns of numbers that the spec does not name become targets if it names none, and otherwise inputs."""
    unnamed = [name for name in table.columns if name not in (*spec.target, *spec.inputs, spec.series_column)]
    time_columns = spec.time_column or _find_time_columns(table, unnamed)
    numbers = [name for name in unnamed if name not in time_columns and table.columns[name].role == "number"]
    targets = spec.target or tuple(numbers)
    if not targets:
        raise InvalidInput("NO_TARGET", f"{table.file} has no column of numbers to forecast.")
    inputs = spec.inputs or tuple(name for name in numbers if name not in targets)
    table.check_numbers([*targets, *inputs])
    return spec.with_defaults(task="forecast", target=targets, inputs=inputs, time_column=time_columns)


def _find_time_columns(table: TableOutline, candidates: Sequence[str]) -> tuple[str, ...]:
    """A column of dates; or else year, month and so on; or else a count of steps. Without any, rows are in order."""
    dates = [name for name in candidates if table.columns[name].role == "date"]
    if len(dates) > 1:
        raise bad_spec(f"{table.file} has the dates {quoted_list(dates)}. Set time_column to one of them.")
    if dates:
        return tuple(dates)
    calendar = []
    for unit in _CALENDAR_COLUMNS:
        if not (name := match_name(unit, candidates)):
            break
        calendar.append(name)
    counters = [name for usual in _COUNTER_COLUMNS if (name := match_name(usual, candidates))]
    return tuple(calendar or counters[:1])
