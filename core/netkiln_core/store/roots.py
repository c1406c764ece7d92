"""Files that clients name by URI. Only those under the operator's roots can be used, and by default there are none."""

import glob
import hashlib
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import unquote

from netkiln.errors import FailedPrecondition, InvalidInput, NotAllowed, NotFound, OverLimit
from netkiln.files.archives import MAX_MEMBERS, check_size
from netkiln.files.packing import is_hidden, pack, walk
from netkiln_core.store.files import file_system, open_file


class Found(NamedTuple):
    place: str
    """A real path, or an s3:// URI."""
    name: str
    """Below the folder or pattern that was named."""
    size_bytes: int
    stamp: str
    """Changes when the file does."""


class Roots:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [
            root.rstrip("/")
            if root.startswith("s3://")
            else str(Path(root.removeprefix("file://")).expanduser().resolve())
            for root in roots
            if root
        ]

    def resolve(self, uri: str) -> str:
        local = re.fullmatch(r"file://(?:localhost)?(/[^\0]*)", uri)
        if local and "\0" not in (path := unquote(local[1])):
            return self.allowed(path)
        # Some object stores resolve dots in a key, and s3fs reads options after "::" and "?".
        if re.fullmatch(r"s3://[a-z0-9][a-z0-9.-]+(/[^\0\\]*)?", uri) and not re.search(r"/\.\.?(/|$)|::|\?\w+=", uri):
            return self.allowed(uri.rstrip("/"))
        raise InvalidInput(
            "BAD_URI", f"{uri[:200]!r} is not a URI such as file:///path/on/the/server or s3://bucket/key."
        )

    def allowed(self, place: str | Path) -> str:
        """Goes by where a path really leads, after `..` and links."""
        real = place if isinstance(place, str) and place.startswith("s3://") else str(Path(place).resolve())
        if not any(f"{real}/".startswith(f"{root.rstrip('/')}/") for root in self._roots):
            raise NotAllowed(
                "URI_NOT_ALLOWED",
                f"{str(place)[:200]!r} is not under a folder that the server may use. Upload it, or have the operator "
                "add its folder to NETKILN_ALLOWED_ROOTS.",
            )
        return real

    def find(self, uri: str) -> list[Found]:
        """A file, a folder's files or a pattern's, sorted. Hidden ones, and Spark's such as _SUCCESS, are left out."""
        place, found = self.resolve(uri), []
        top = re.split(r"[*?[]", place)[0].rpartition("/")[0] if glob.has_magic(place) else place
        with _readable(uri):
            for named, real, size_bytes, stamp in self._objects(place) if "://" in place else self._files(place):
                name = named.removeprefix(f"{top}/") if named != place else named.rpartition("/")[2]
                if named == place or not any(is_hidden(step) or step.startswith("_") for step in name.split("/")):
                    found.append(Found(real, name, size_bytes, stamp))
                if len(found) > MAX_MEMBERS:
                    raise OverLimit("DATA_TOO_LARGE", f"{uri} names more than {MAX_MEMBERS:,} files.")
        if not found:
            raise NotFound("FILE_NOT_FOUND", f"The server finds no file at {uri[:200]!r}.")
        return sorted(found, key=lambda one: one.name.split("/"))

    def _files(self, place: str) -> Iterator[tuple[str, str, int, str]]:
        for path in [Path(place)] if Path(place).exists() else map(Path, glob.iglob(place, recursive=True)):
            self.allowed(path)
            if path.is_dir() and str(path) != place and "**" in place:
                continue  # The pattern finds its files too.
            for file in walk(path, self.allowed) if path.is_dir() else [path] if path.is_file() else []:
                yield str(file), (real := self.allowed(file)), *describe(real)

    def _objects(self, place: str) -> Iterator[tuple[str, str, int, str]]:
        files, key = file_system(place)
        infos = (
            {key: files.info(key)}
            if files.isfile(key)
            else (files.glob if glob.has_magic(key) else files.find)(key, detail=True)
        )
        for key, info in infos.items():
            if info["type"] == "file" and not key.endswith("/"):
                yield f"s3://{key}", self.resolve(f"s3://{key}"), *_facts(info)

    @contextmanager
    def open(self, place: str, stamp: str) -> Iterator[BinaryIO]:
        """Fails if the file is not the one that `stamp` was taken of, before the block or after it."""

        def check() -> None:
            with _readable(place):
                if describe(place)[1] != stamp:
                    raise changed(place)

        self.allowed(place)
        check()
        with _readable(place):
            file = open_file(place)
        try:
            yield file
        finally:
            file.close()
            check()

    def copy(self, uri: str, target: BinaryIO, max_bytes: int) -> str:
        """Copies a file, or packs several. Returns a name."""
        found = self.find(uri)
        check_size(sum(one.size_bytes for one in found), max_bytes)
        if found[0].place == self.resolve(uri):
            with self.open(found[0].place, found[0].stamp) as file:
                shutil.copyfileobj(file, target)
        else:
            pack(((one.name, one.size_bytes, self.open(one.place, one.stamp)) for one in found), target)
        return self.resolve(uri).rpartition("/")[2]


def describe(place: str) -> tuple[int, str]:
    files, path = file_system(place)
    return _facts(files.info(path))


def _facts(info: Any) -> tuple[int, str]:
    return info["size"], f"{info['size']} {info.get('ETag') or info.get('mtime')}"


def fingerprint(found: Sequence[Found]) -> str:
    return hashlib.sha256(repr(found).encode()).hexdigest()


def changed(what: str) -> FailedPrecondition:
    return FailedPrecondition("INPUT_CHANGED", f"{what} has changed since the job was created. Create a new job.")


@contextmanager
def _readable(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise NotFound("FILE_NOT_FOUND", f"The server cannot read {what[:200]!r}: {error.strerror or error}.") from None
