"""Files too large for the database: data sets, checkpoints and model versions. Each is written once, whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from netkiln.errors import InvalidInput


class Artifacts:
    def __init__(self, url: str) -> None:
        try:
            self._files, self._root = url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise InvalidInput("BAD_SETTING", f"NETKILN_ARTIFACTS_URL cannot be used: {error}") from None

    def open(self, path: str) -> BinaryIO:
        return cast(BinaryIO, self._files.open(f"{self._root}/{path}", "rb"))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """The file appears when the block ends without an error, and has then reached the disk."""
        if not isinstance(self._files, LocalFileSystem):
            with self._files.open(f"{self._root}/{path}", "wb") as file:
                yield file
            return
        target = Path(self._root, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def put(self, path: str, source: BinaryIO) -> None:
        with self.create(path) as file:
            shutil.copyfileobj(source, file)

    def names(self, folder: str) -> list[str]:
        """The finished files in a folder, sorted."""
        try:
            paths = self._files.ls(f"{self._root}/{folder}", detail=False, refresh=True)
        except FileNotFoundError:
            return []
        return sorted(name for path in paths if not (name := PurePosixPath(path).name).startswith("."))

    def delete(self, path: str) -> None:
        """Removes a file or folder, if it is there."""
        with suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{path}", recursive=True)
