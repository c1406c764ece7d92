"""The kinds of model. Only this module knows them all."""

from importlib.metadata import entry_points

from netkiln.errors import FailedPrecondition
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.kind import Kind
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.forecast.kind import ForecastKind
from netkiln_core.kinds.images.kind import ImagesKind
from netkiln_core.kinds.imported.kind import IMPORTED
from netkiln_core.kinds.language.kind import LanguageKind
from netkiln_core.kinds.ratings.kind import RatingsKind
from netkiln_core.kinds.sequences.kind import SequencesKind
from netkiln_core.kinds.table.kind import TableKind
from netkiln_core.kinds.text.kind import TextKind

# A training job goes to the first kind that claims it, so the more particular kinds come first. Another
# installed package adds a kind with an entry point that names its class.
KINDS: tuple[Kind, ...] = (
    *(entry.load()() for entry in entry_points(group="netkiln.kinds")),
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
        "UNKNOWN_KIND",
        f"This server does not know the kind of model {manifest.kind[:80]!r}. Upgrade netkiln on it, or install the "
        "package that adds that kind.",
    )


def pipeline_of(version: Version) -> Pipeline:
    return kind_of(version.manifest).pipeline(version)
