"""Which features a version has."""

from netkiln.inference.features import Features, ImageFeatures
from netkiln.inference.table_features import SeriesFeatures, TextFeatures
from netkiln.v1.models_pb2 import Manifest


def features_of(manifest: Manifest) -> Features:
    if manifest.HasField("image"):
        return ImageFeatures(manifest)
    if manifest.HasField("series"):
        return SeriesFeatures(manifest)
    return TextFeatures(manifest) if manifest.columns else Features(manifest)
