"""Checks an uploaded model, in a process of its own: a file that crashes onnxruntime must not stop the service."""

import json
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Semaphore
from typing import BinaryIO

from netkiln.errors import InvalidInput
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.system.processes import start_child, stop_child
from netkiln_core.system.settings import Settings

TIMEOUT_S = 300
_CONCURRENT_CHECKS = Semaphore(2)
_running_checks: set[subprocess.Popen[bytes]] = set()


def check_in_subprocess(file: BinaryIO, settings: Settings) -> tuple[Manifest, dict[str, bytes]]:
    """Checks an ONNX file or a bundle, and returns the new version's manifest and files. See __main__.py."""
    with _CONCURRENT_CHECKS, TemporaryDirectory(prefix="netkiln-import-") as name:
        folder = Path(name)
        with (folder / "upload").open("wb") as copy:
            shutil.copyfileobj(file, copy)
        child = start_child("netkiln_service.importing", settings, name)
        _running_checks.add(child)
        try:
            child.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise InvalidInput("BAD_MODEL", f"Loading and trying the model took over {TIMEOUT_S} s.") from None
        finally:
            _running_checks.discard(child)
            stop_child(child, 0)
        if (folder / "refusal").exists():
            reason, message = json.loads((folder / "refusal").read_text())
            raise InvalidInput(reason, message)
        if child.returncode:
            raise InvalidInput("BAD_MODEL", "The model crashed the process that checked it; see the server's log.")
        manifest = Manifest.FromString((folder / "manifest").read_bytes())
        return manifest, {path.name: path.read_bytes() for path in (folder / "version").iterdir()}


def stop_checks() -> None:
    """Ends the checks that are running, so that a service which is stopping need not wait for them."""
    for child in list(_running_checks):
        child.kill()
