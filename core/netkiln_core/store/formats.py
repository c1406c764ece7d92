"""A manifest's format, and how one of an earlier format is brought up to it when it is read."""

from google.protobuf import json_format

from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.registry import KINDS

FORMAT = 3


def manifest_json(manifest: Manifest) -> bytes:
    return json_format.MessageToJson(
        manifest, preserving_proto_field_name=True, ensure_ascii=False, sort_keys=True
    ).encode()


def upgrade(manifest: Manifest) -> None:
    """Format 2 added the readings of columns, and format 3 the kind and the checksums.

    An upgraded manifest gets no checksums. One that no kind knows is left as it is.
    """
    if manifest.format >= FORMAT:
        return
    kind = next((kind for kind in KINDS if kind.recognises(manifest)), None)
    if not kind:
        return
    if manifest.format == 1:
        kind.upgrade_format_1(manifest)
    kind.upgrade_format_2(manifest)
    kind.mark(manifest)
    manifest.format = FORMAT
