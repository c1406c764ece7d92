"""Which features a version has."""

from collections.abc import Callable

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.column_pipeline import SeriesFeatures, TextFeatures
from netkiln_core.kinds.base.pipeline import Features, ImageFeatures
from netkiln_core.kinds.sequences.pipeline import MediaFeatures


def features_of(manifest: Manifest, read: Callable[[str], bytes]) -> Features:
    """`read` gives one of the version's files."""
    if manifest.medium:
        return MediaFeatures(manifest)
    if manifest.HasField("image") or not manifest.columns:
        return ImageFeatures(manifest) if manifest.HasField("image") else Features(manifest)
    if manifest.HasField("series"):
        return SeriesFeatures(manifest)
    if manifest.HasField("vocabulary"):
        return TextFeatures(manifest)
    from netkiln_core.kinds.table import pipeline  # It imports Arrow.

    return pipeline.RatingFeatures(manifest, read) if manifest.task == "rate" else pipeline.RowFeatures(manifest)
