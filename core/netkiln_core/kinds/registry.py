"""Which pipeline a version has."""

from collections.abc import Callable

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.column_pipeline import ForecastPipeline, TextPipeline
from netkiln_core.kinds.base.pipeline import ImagePipeline, Pipeline
from netkiln_core.kinds.sequences.pipeline import MediaPipeline


def pipeline_of(manifest: Manifest, read: Callable[[str], bytes]) -> Pipeline:
    """`read` gives one of the version's files."""
    if manifest.medium:
        return MediaPipeline(manifest)
    if manifest.HasField("image") or not manifest.columns:
        return ImagePipeline(manifest) if manifest.HasField("image") else Pipeline(manifest)
    if manifest.HasField("series"):
        return ForecastPipeline(manifest)
    if manifest.HasField("vocabulary"):
        return TextPipeline(manifest)
    from netkiln_core.kinds.table import pipeline  # It imports Arrow.

    return pipeline.RatingsPipeline(manifest, read) if manifest.task == "rate" else pipeline.TablePipeline(manifest)
