"""A manifest's format, and how one of an earlier format is brought up to it when it is read."""

from google.protobuf import json_format

from netkiln.v1.models_pb2 import ColumnReading, InputColumn, Manifest, SeriesFormat
from netkiln_core.formats.tables.truth import truth_spellings

FORMAT = 2


def manifest_json(manifest: Manifest) -> bytes:
    return json_format.MessageToJson(
        manifest, preserving_proto_field_name=True, ensure_ascii=False, sort_keys=True
    ).encode()


def upgrade(manifest: Manifest) -> None:
    if manifest.format == 1:
        _add_readings(manifest)
        manifest.format = 2


def _add_readings(manifest: Manifest) -> None:
    """Format 1 took every time to UTC. It did not keep a decimal mark, so that is left for each file to show."""
    spec = manifest.spec
    numbers = list(spec.target) if manifest.task in ("regress", "rate", "forecast") else []
    if manifest.HasField("series") or manifest.HasField("image"):
        numbers += spec.inputs
    if len(spec.time_column) == 1 and manifest.series.unit != "number":
        manifest.readings.append(_date_reading(spec.time_column[0], manifest.series))
        is_hourly = manifest.series.unit == "seconds" and manifest.series.step <= 3600
        manifest.series.clock = "elapsed" if is_hourly else "zone"
    else:
        numbers += spec.time_column
    for column in manifest.table:
        if column.role == "number":
            numbers.append(column.name)
        elif column.role == "date":
            manifest.readings.append(_date_reading(column.name, column))
        elif column.role == "category":
            column.has_gaps = "" in column.values
            _add_truth(manifest, column.name, [value for value in column.values if value])
    if manifest.classes and spec.target:
        _add_truth(manifest, spec.target[0], manifest.classes[:])
    manifest.readings.extend(ColumnReading(column=name, role="number") for name in numbers)


def _date_reading(name: str, stored: InputColumn | SeriesFormat) -> ColumnReading:
    reading = ColumnReading(column=name, role="date", time_zone="UTC")
    if stored.HasField("day_first"):
        reading.date_order = "day_first" if stored.day_first else "month_first"
        stored.ClearField("day_first")
    return reading


def _add_truth(manifest: Manifest, name: str, values: list[str]) -> None:
    """Only where training saw one spelling of each, since it learnt any others apart."""
    if (spellings := truth_spellings(values)) and set(values) <= set(spellings):
        manifest.readings.add(column=name, role="category", true_spelling=spellings[0], false_spelling=spellings[1])
