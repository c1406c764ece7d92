"""Which features a version has."""

from collections.abc import Callable

from netkiln.inference.features import Features, ImageFeatures
from netkiln.inference.sequence_features import MediaFeatures
from netkiln.inference.table_features import SeriesFeatures, TextFeatures
from netkiln.v1.models_pb2 import Manifest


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
    from netkiln.inference import row_features  # It imports Arrow.

    return (
        row_features.RatingFeatures(manifest, read) if manifest.task == "rate" else row_features.RowFeatures(manifest)
    )
