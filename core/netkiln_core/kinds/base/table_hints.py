"""What a model's manifest says about the tables that it will be given."""

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.tables.hints import Hints


def evaluation_hints(manifest: Manifest) -> Hints:
    return Hints(() if manifest.headerless else manifest.columns[:], manifest.headerless)


def prediction_hints(manifest: Manifest) -> Hints:
    text_column = next(iter(manifest.spec.inputs), "prompt") if manifest.HasField("vocabulary") else ""
    return evaluation_hints(manifest)._replace(tolerant=True, text_column=text_column)
