"""Files that clients name by URI. They must lie under a folder in NETKILN_ALLOWED_ROOTS, which by default has none."""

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

_FILE_URI = re.compile(r"file://(?:localhost)?(?P<path>/[^\0]*)")
_S3_URI = re.compile(r"s3://[a-z0-9][a-z0-9.-]+(/[^\0\\]*)?")
# Some object stores resolve "." and ".." in a key, and s3fs reads options after "::" and "?".
_UNSAFE_IN_S3_URI = re.compile(r"/\.\.?(/|$)|::|\?\w+=")


class Found(NamedTuple):
    """A file that a URI matches. Its repr goes into the fingerprints that jobs store, so its names must not change."""

    place: str
    """A path with its links resolved, or an s3:// URI."""
    name: str
    """The path relative to the folder or pattern that the URI names."""
    size_bytes: int
    stamp: str
    """The size with the ETag or modification time, which changes when the file does."""


class _Listed(NamedTuple):
    path: str
    """As the listing gave it, before any links are resolved."""
    place: str
    size_bytes: int
    stamp: str


class Roots:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [_normalise_root(root) for root in roots if root]

    def resolve(self, uri: str) -> str:
        """The local path or s3:// URI that a client's URI stands for. Raises if it is malformed or not allowed."""
        if local := _FILE_URI.fullmatch(uri):
            path = unquote(local["path"])
            if "\0" not in path:
                return self.allowed(path)
        if _S3_URI.fullmatch(uri) and not _UNSAFE_IN_S3_URI.search(uri):
            return self.allowed(uri.rstrip("/"))
        raise InvalidInput(
            "BAD_URI", f"{uri[:200]!r} is not a URI such as file:///path/on/the/server or s3://bucket/key."
        )

    def allowed(self, place: str | Path) -> str:
        """Resolves `..` and links, and returns the result if it lies under one of the roots. Raises otherwise."""
        real = place if isinstance(place, str) and place.startswith("s3://") else str(Path(place).resolve())
        if not any(f"{real}/".startswith(f"{root.rstrip('/')}/") for root in self._roots):
            raise NotAllowed(
                "URI_NOT_ALLOWED",
                f"{str(place)[:200]!r} is not under a folder that the server may use. Upload it, or have the operator "
                "add its folder to NETKILN_ALLOWED_ROOTS.",
            )
        return real

    def find(self, uri: str) -> list[Found]:
        """The file that a URI names, or the files in its folder or matching its glob pattern, sorted by name."""
        place = self.resolve(uri)
        base_folder = _folder_before_wildcards(place)
        found = []
        with _reporting_unreadable(uri):
            quoted_list = self._list_s3(place) if "://" in place else self._list_local(place)
            for file in quoted_list:
                is_named_directly = file.path == place
                name = file.path.rpartition("/")[2] if is_named_directly else file.path.removeprefix(f"{base_folder}/")
                if is_named_directly or not _is_ignored(name):
                    found.append(Found(file.place, name, file.size_bytes, file.stamp))
                if len(found) > MAX_MEMBERS:
                    raise OverLimit("DATA_TOO_LARGE", f"{uri} names more than {MAX_MEMBERS:,} files.")
        if not found:
            raise NotFound("FILE_NOT_FOUND", f"The server finds no file at {uri[:200]!r}.")
        return sorted(found, key=lambda file: file.name.split("/"))

    def _list_local(self, place: str) -> Iterator[_Listed]:
        # An existing name is taken literally, even if it has characters such as "[".
        matches = [place] if Path(place).exists() else glob.iglob(place, recursive=True)
        for path in map(Path, matches):
            self.allowed(path)
            if path.is_file():
                yield self._local_file(path)
            elif path.is_dir():
                pattern_matches_its_files = "**" in place and str(path) != place
                if not pattern_matches_its_files:
                    yield from map(self._local_file, walk(path, self.allowed))

    def _local_file(self, path: Path) -> _Listed:
        place = self.allowed(path)
        info = _file_info(place)
        return _Listed(str(path), place, info["size"], _stamp(info))

    def _list_s3(self, place: str) -> Iterator[_Listed]:
        files, key = file_system(place)
        if files.isfile(key):
            info_by_key = {key: files.info(key)}
        elif glob.has_magic(key):
            info_by_key = files.glob(key, detail=True)
        else:
            info_by_key = files.find(key, detail=True)
        for key, info in info_by_key.items():
            if info["type"] == "file" and not key.endswith("/"):
                uri = f"s3://{key}"
                yield _Listed(uri, self.resolve(uri), info["size"], _stamp(info))

    @contextmanager
    def open(self, place: str, stamp: str) -> Iterator[BinaryIO]:
        """Opens a file that `find` gave. Raises, before the block or after it, if the file has changed since then."""
        self.allowed(place)
        _check_unchanged(place, stamp)
        with _reporting_unreadable(place):
            file = open_file(place)
        try:
            yield file
        finally:
            file.close()
            _check_unchanged(place, stamp)

    def copy(self, uri: str, target: BinaryIO, max_bytes: int) -> str:
        """Writes a file to `target`, or an archive if the URI is a folder or pattern. Returns the URI's base name."""
        found = self.find(uri)
        check_size(sum(file.size_bytes for file in found), max_bytes)
        place = self.resolve(uri)
        if found[0].place == place:
            with self.open(place, found[0].stamp) as source:
                shutil.copyfileobj(source, target)
        else:
            members = ((file.name, file.size_bytes, self.open(file.place, file.stamp)) for file in found)
            pack(members, target)
        return place.rpartition("/")[2]


def _normalise_root(root: str) -> str:
    if root.startswith("s3://"):
        return root.rstrip("/")
    return str(Path(root.removeprefix("file://")).expanduser().resolve())


def _folder_before_wildcards(place: str) -> str:
    """For "/data/2024-*/a.csv" this is "/data". A path without wildcards is returned as it is."""
    if not glob.has_magic(place):
        return place
    literal_start = re.split(r"[*?[]", place)[0]
    return literal_start.rpartition("/")[0]


def _is_ignored(relative_path: str) -> bool:
    """Whether it is hidden, or is a marker such as the _SUCCESS file that Spark writes."""
    return any(is_hidden(segment) or segment.startswith("_") for segment in relative_path.split("/"))


def _file_info(place: str) -> Any:
    files, path = file_system(place)
    return files.info(path)


def _stamp(info: Any) -> str:
    return f"{info['size']} {info.get('ETag') or info.get('mtime')}"


def _check_unchanged(place: str, stamp: str) -> None:
    with _reporting_unreadable(place):
        if _stamp(_file_info(place)) != stamp:
            raise changed(place)


def fingerprint(found: Sequence[Found]) -> str:
    """A hash that changes when any of the files is added, removed or modified."""
    return hashlib.sha256(repr(found).encode()).hexdigest()


def changed(what: str) -> FailedPrecondition:
    return FailedPrecondition("INPUT_CHANGED", f"{what} has changed since the job was created. Create a new job.")


@contextmanager
def _reporting_unreadable(what: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise NotFound("FILE_NOT_FOUND", f"The server cannot read {what[:200]!r}: {error.strerror or error}.") from None
