"""A whole version as one .kiln file, for another server: a zip of its files, with a list of their checksums."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterable
from io import BytesIO
from typing import BinaryIO

from google.protobuf import json_format

from netkiln.errors import FailedPrecondition, InvalidInput, OverLimit, quoted_list
from netkiln.protocol.limits import CHUNK_BYTES, MAX_BUNDLE_BYTES
from netkiln.protocol.version_files import COMMON_FILES, MANIFEST_FILE
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.registry import KINDS
from netkiln_core.store.formats import FORMAT, manifest_json, upgrade

BUNDLE_FORMAT = 1
_INDEX_FILE = "bundle.json"
_MAX_INDEX_BYTES = 1 << 20
_KNOWN_FILES = COMMON_FILES.union(*(kind.files for kind in KINDS))


def write_bundle(manifest: Manifest, files: Iterable[tuple[str, BinaryIO]], target: BinaryIO) -> None:
    """Closes each of `files`. The same version always gives the same bytes."""
    checksums = {}
    with zipfile.ZipFile(target, "w") as archive:

        def add(name: str, file: BinaryIO) -> None:
            checksum = hashlib.sha256()
            with file, archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                while chunk := file.read(CHUNK_BYTES):
                    checksum.update(chunk)
                    member.write(chunk)
            checksums[name] = checksum.hexdigest()

        add(MANIFEST_FILE, BytesIO(manifest_json(manifest)))
        for name, file in files:
            add(name, file)
        index = {"format": BUNDLE_FORMAT, "sha256": checksums}
        archive.writestr(zipfile.ZipInfo(_INDEX_FILE), json.dumps(index, indent=2))


def read_bundle(file: BinaryIO) -> tuple[Manifest, dict[str, bytes]]:
    """Checks only that it is whole. What its files hold is as untrusted as any upload."""
    try:
        with zipfile.ZipFile(file) as archive:
            files = _checked_files(archive)
        described = json.loads(files.pop(MANIFEST_FILE))
        if described["format"] > FORMAT:
            raise _too_new()
        manifest = json_format.ParseDict(described, Manifest())
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, OSError) as error:
        raise damaged(str(error)) from None
    except (json_format.ParseError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(f"its description cannot be read ({str(error)[:200]})") from None
    upgrade(manifest)
    return manifest, files


def _checked_files(archive: zipfile.ZipFile) -> dict[str, bytes]:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if _INDEX_FILE not in sizes:
        raise InvalidInput("BAD_MODEL", "The file is a zip archive, but neither a .kiln bundle nor an ONNX model.")
    if sum(sizes.values()) > MAX_BUNDLE_BYTES or sizes[_INDEX_FILE] > _MAX_INDEX_BYTES:
        raise OverLimit("DATA_TOO_LARGE", f"The bundle holds more than {MAX_BUNDLE_BYTES:,} bytes.")
    index = json.loads(archive.read(_INDEX_FILE))
    if index["format"] > BUNDLE_FORMAT:
        raise _too_new()
    checksums = index["sha256"]
    unlisted_or_lacking = (sizes.keys() - {_INDEX_FILE}) ^ checksums.keys()
    unknown = checksums.keys() - _KNOWN_FILES
    if odd := unlisted_or_lacking | unknown:
        raise damaged(f"it lacks or should not have {quoted_list(sorted(name[:80] for name in odd))}")
    files = {name: archive.read(name) for name in checksums}
    for name, content in files.items():
        if hashlib.sha256(content).hexdigest() != checksums[name]:
            raise damaged(f"{name} does not match its checksum")
    return files


def damaged(cause: str) -> InvalidInput:
    return InvalidInput("BAD_BUNDLE", f"The bundle is damaged or cut short: {cause}. Export it again.")


def _too_new() -> FailedPrecondition:
    return FailedPrecondition("NEWER_FORMAT", "A newer netkiln made the bundle. Upgrade netkiln on this server.")
