"""The kinds of model. Only this module knows them all."""

from collections.abc import Callable

from netkiln.errors import FailedPrecondition
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import Kind
from netkiln_core.kinds.base.pipeline import Pipeline
from netkiln_core.kinds.forecast.kind import ForecastKind
from netkiln_core.kinds.forecast.pipeline import ForecastPipeline
from netkiln_core.kinds.images.kind import ImagesKind
from netkiln_core.kinds.images.pipeline import ImagePipeline
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.kinds.language.kind import LanguageKind
from netkiln_core.kinds.ratings.kind import RatingsKind
from netkiln_core.kinds.sequences.kind import SequencesKind
from netkiln_core.kinds.sequences.pipeline import MediaPipeline
from netkiln_core.kinds.table.kind import TableKind
from netkiln_core.kinds.text.kind import TextKind
from netkiln_core.kinds.text.pipeline import TextPipeline

# A training job goes to the first kind that claims it, so the more particular kinds come first.
KINDS: tuple[Kind, ...] = (
    ForecastKind(),
    LanguageKind(),
    RatingsKind(),
    SequencesKind(),
    ImagesKind(),
    TextKind(),
    TableKind(),
    IMPORTED,
)


def kind_of(manifest: Manifest) -> Kind:
    for kind in KINDS:
        if kind.name == manifest.kind:
            return kind
    raise FailedPrecondition(
        "UNKNOWN_KIND", f"This netkiln does not know the kind of model {manifest.kind[:80]!r}. Upgrade netkiln."
    )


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
