"""Files too large for the database: data sets, checkpoints and model versions. Each is written once, whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from netkiln.errors import InvalidInput
from netkiln_core.store.files import draft, file_system, open_file


class Artifacts:
    def __init__(self, url: str, cache: Path | None = None, cache_bytes: int = 0) -> None:
        self._cache, self._cache_bytes = cache, cache_bytes
        self.is_local = not url.startswith("s3://")
        if self.is_local and "://" in url.removeprefix("file://"):
            raise InvalidInput("BAD_SETTING", "NETKILN_ARTIFACTS_URL must be a folder or an s3:// URL.")
        self._url = str(Path(url.removeprefix("file://")).expanduser().absolute()) if self.is_local else url.rstrip("/")
        self._files, self._root = file_system(self._url)

    def place(self, path: str) -> str:
        return f"{self._url}/{path}"

    def open(self, path: str) -> BinaryIO:
        return open_file(self.place(path))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def read_cached(self, path: str) -> bytes:
        """For a file that never changes. One from S3 is kept on the local disk, until others need the room."""
        if self.is_local or not self._cache:
            return self.read(path)
        with suppress(OSError):
            os.utime(copy := self._cache / path.replace("/", "-"))
            return copy.read_bytes()
        content, room = self.read(path), self._cache_bytes
        with suppress(OSError), draft(str(self._cache / path.replace("/", "-"))) as (file, finish, commit):
            file.write(content)
            finish()
            commit(True)
            for kept in sorted(self._cache.iterdir(), key=lambda one: -one.stat().st_mtime):
                if (room := room - kept.stat().st_size) < 0:
                    kept.unlink()
        return content

    def prepare(self) -> None:
        if not self._files.exists(top := self._root if self.is_local else self._root.partition("/")[0]):
            self._files.mkdir(top)

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """The file appears when the block ends without an error, and has then reached the disk."""
        with draft(self.place(path)) as (file, finish, commit):
            yield file
            finish()
            commit(True)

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
