"""Which pipeline a version has."""

from collections.abc import Callable

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.kinds.forecast.pipeline import ForecastPipeline
from netkiln_core.kinds.images.pipeline import ImagePipeline
from netkiln_core.kinds.sequences.pipeline import MediaPipeline
from netkiln_core.kinds.text.pipeline import TextPipeline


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
    from netkiln_core.kinds.ratings.pipeline import RatingsPipeline  # These two import Arrow.
    from netkiln_core.kinds.table.pipeline import TablePipeline

    return RatingsPipeline(manifest, read) if manifest.task == "rate" else TablePipeline(manifest)
