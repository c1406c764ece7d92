"""What a model's manifest says about the tables that it will be given."""

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.hints import Hints


def evaluation_hints(manifest: Manifest) -> Hints:
    header = () if manifest.headerless else manifest.columns[:]
    return Hints(names=header, headerless=manifest.headerless)
