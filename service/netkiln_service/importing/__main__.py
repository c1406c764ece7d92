"""The process that checks an uploaded model. Its argument is a folder that holds the file "upload".

It writes either "refusal", with an error's reason and message as JSON, or "manifest" and the folder "version".
"""

import json
import resource
import sys
from pathlib import Path

import psutil

from netkiln.errors import InvalidInput, NetkilnError, OverLimit
from netkiln.files.archives import is_zip_start
from netkiln.protocol.limits import MAX_GRAPH_BYTES
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.store.bundles import read_bundle
from netkiln_core.system.machine import spare_memory_bytes
from netkiln_core.system.processes import exit_with_parent
from netkiln_core.system.settings import Settings
from netkiln_service.importing.inspection import inspect, parse_self_contained
from netkiln_service.importing.own_models import check_bundled, needs_preprocessing


def check_upload(path: Path) -> tuple[Manifest, dict[str, bytes]]:
    """The version's manifest and files."""
    settings = Settings.load()
    with path.open("rb") as file:
        if is_zip_start(file.read(4)):
            return check_bundled(*read_bundle(file), settings)
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise OverLimit("DATA_TOO_LARGE", f"The file has more than {MAX_GRAPH_BYTES:,} bytes, which is the limit.")
    content = path.read_bytes()
    model = parse_self_contained(content)
    if needs_preprocessing(model):
        raise InvalidInput(
            "NEEDS_BUNDLE",
            "This graph was exported from netkiln, and takes inputs that its version's other files prepare. Alone it "
            "would answer wrongly. Move the whole version as a bundle: netkiln models export MODEL FILE.kiln",
        )
    return inspect(model, content, settings)


def _limit_memory() -> None:
    """Makes an allocation fail here before the kernel runs out of memory, and kills the service instead."""
    if sys.platform == "linux":
        limit_bytes = psutil.Process().memory_info().data + spare_memory_bytes()
        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if hard_limit == resource.RLIM_INFINITY or limit_bytes < hard_limit:
            resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, hard_limit))


if __name__ == "__main__":
    exit_with_parent()
    folder = Path(sys.argv[1])
    _limit_memory()
    try:
        manifest, files = check_upload(folder / "upload")
    except MemoryError:
        (folder / "refusal").write_text(
            json.dumps(["OUT_OF_MEMORY", "The server has too little memory for the model."])
        )
    except NetkilnError as error:
        (folder / "refusal").write_text(json.dumps([error.reason, error.message]))
    else:
        (folder / "manifest").write_bytes(manifest.SerializeToString())
        (folder / "version").mkdir()
        for name, content in files.items():
            (folder / "version" / name).write_bytes(content)
