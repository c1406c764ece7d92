"""What a model's manifest says about the tables that it will be given."""

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.hints import ReadHints


def evaluation_hints(manifest: Manifest) -> ReadHints:
    header = () if manifest.headerless else manifest.columns[:]
    return ReadHints(names=header, headerless=manifest.headerless)
