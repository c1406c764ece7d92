"""Files too large for the database: data sets, checkpoints and model versions. Each is written once, whole."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from netkiln.errors import InvalidInput
from netkiln_core.store.files import draft, file_system, open_file


class Artifacts:
    def __init__(self, url: str, cache: Path | None = None, cache_bytes: int = 0) -> None:
        """`url` is a folder or an s3:// URL. `cache` is a local folder for copies of files that are read from S3."""
        self._cache = cache
        self._cache_bytes = cache_bytes
        self.is_local = not url.startswith("s3://")
        if self.is_local:
            folder = url.removeprefix("file://")
            if "://" in folder:
                raise InvalidInput("BAD_SETTING", "NETKILN_ARTIFACTS_URL must be a folder or an s3:// URL.")
            self._url = str(Path(folder).expanduser().absolute())
        else:
            self._url = url.rstrip("/")
        self._files, self._root = file_system(self._url)

    def place(self, path: str) -> str:
        """The absolute path or s3:// URL of an artifact."""
        return f"{self._url}/{path}"

    def open(self, path: str) -> BinaryIO:
        return open_file(self.place(path))

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read()

    def read_cached(self, path: str, is_intact: Callable[[bytes], bool]) -> bytes | None:
        """Reads a file that never changes. Returns None if it is damaged.

        A file from S3 is cached on the local disk, and fetched again if that copy is damaged.
        """
        copy = self._cache / path.replace("/", "-") if self._cache and not self.is_local else None
        if copy:
            with suppress(OSError):
                os.utime(copy)  # Eviction takes the modification time as the time of last use.
                if is_intact(content := copy.read_bytes()):
                    return content
        content = self.read(path)
        if not is_intact(content):
            return None
        if copy:
            with suppress(OSError), draft(str(copy)) as (file, finish, commit):
                file.write(content)
                finish()
                commit(True)
                _evict_least_recently_used(copy.parent, self._cache_bytes)
        return content

    def prepare(self) -> None:
        """Creates the local folder or the S3 bucket if it does not exist."""
        if self.is_local:
            self._files.makedirs(self._root, exist_ok=True)
        else:
            self._files.create_bucket_if_missing(self._root)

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
        names = [PurePosixPath(path).name for path in paths]
        return sorted(name for name in names if not name.startswith("."))  # Unfinished files are hidden.

    def delete(self, path: str) -> None:
        """Removes a file or folder, if it is there."""
        with suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{path}", recursive=True)


def _evict_least_recently_used(cache: Path, max_bytes: int) -> None:
    total_bytes = 0
    for file in sorted(cache.iterdir(), key=lambda file: file.stat().st_mtime, reverse=True):
        total_bytes += file.stat().st_size
        if total_bytes > max_bytes:
            file.unlink()
