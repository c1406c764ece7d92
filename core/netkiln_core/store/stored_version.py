"""The files of a published version, each checked against its checksum in the manifest whenever it is read.

Versions from before format 3 have no checksums, and their files are read as they are.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import BytesIO
from tempfile import TemporaryFile
from typing import BinaryIO, cast

from netkiln.errors import FailedPrecondition, NotFound, quoted_list
from netkiln.protocol.names import ModelRef
from netkiln.protocol.version_files import MANIFEST_FILE
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.store.artifacts import Artifacts
from netkiln_core.store.bundles import write_bundle
from netkiln_core.store.formats import manifest_json, upgrade


def record_checksums(manifest: Manifest, files: Mapping[str, bytes]) -> None:
    """Replaces any earlier checksums, since a quantised or imported version starts from another's manifest."""
    manifest.sha256.clear()
    manifest.sha256.update({name: hashlib.sha256(content).hexdigest() for name, content in files.items()})


class StoredVersion:
    def __init__(self, artifacts: Artifacts, ref: ModelRef, folder: str, manifest: Manifest) -> None:
        self.manifest = manifest
        self._artifacts = artifacts
        self._ref = ref
        self._folder = folder
        self._checksums = dict(manifest.sha256)

    def read(self, name: str) -> bytes:
        """For loading the model. Raises NotFound only for a file that the version never had."""

        def is_intact(content: bytes) -> bool:
            return not self._checksums or hashlib.sha256(content).hexdigest() == self._checksums[name]

        if self._checksums and name not in self._checksums:
            raise self._not_found(name)
        with self._reporting_missing(name):
            content = self._artifacts.read_cached(f"{self._folder}/{name}", is_intact)
        if content is None:
            raise self._damaged(name, "does not match its checksum")
        return content

    def open(self, name: str) -> BinaryIO:
        """For an export. The whole file is checked first, so that no part of a damaged one is sent."""
        if name not in (names := self._names()):
            raise self._not_found(name, f" It has: {quoted_list(names) or 'none'}.")
        if (
            self._checksums and name == MANIFEST_FILE
        ):  # It cannot hold its own checksum, so the database's copy is sent.
            return BytesIO(manifest_json(self.manifest))
        with self._reporting_missing(name), ExitStack() as close_on_error:
            file = close_on_error.enter_context(self._artifacts.open(f"{self._folder}/{name}"))
            if self._checksums:
                checksum = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
                if checksum != self._checksums[name]:
                    raise self._damaged(name, "does not match its checksum")
                file.seek(0)
            close_on_error.pop_all()
        return file

    def bundle(self) -> BinaryIO:
        upgrade(self.manifest)
        files = ((name, self.open(name)) for name in self._names() if name != MANIFEST_FILE)
        bundle = cast(BinaryIO, TemporaryFile())  # noqa: SIM115
        write_bundle(self.manifest, files, bundle)
        bundle.seek(0)
        return bundle

    def _names(self) -> list[str]:
        if self._checksums:
            return sorted([*self._checksums, MANIFEST_FILE])
        return self._artifacts.names(self._folder)

    @contextmanager
    def _reporting_missing(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            if name in self._checksums:
                raise self._damaged(name, "is missing") from None
            raise self._not_found(name) from None

    def _not_found(self, name: str, hint: str = "") -> NotFound:
        return NotFound("FILE_NOT_FOUND", f"{self._ref} has no file {name[:80]!r}.{hint}")

    def _damaged(self, name: str, problem: str) -> FailedPrecondition:
        return FailedPrecondition(
            "MODEL_DAMAGED",
            f"The file {name} of {self._ref} {problem}. Restore the artifact {self._folder}/{name} from a backup, or "
            "train or import the model again.",
        )
