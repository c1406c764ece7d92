"""Reads the files in a zip or tar archive, in one pass and without unpacking anything to disk."""

import re
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, BinaryIO, NamedTuple

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.packing import is_hidden

MAX_MEMBERS = 5_000_000
_ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
_ZIP_ENCRYPTED_FLAG = 1


class Member(NamedTuple):
    """A file in an archive."""

    path: str
    size_bytes: int
    open: Callable[[], IO[bytes]]


def members(file: BinaryIO, max_bytes: int) -> Iterator[Member]:
    """Yields an archive's files, except hidden ones, with normalised relative paths.

    A compressed tar must already be wrapped in its decompressor.
    """
    file.seek(0)
    is_zip = is_zip_start(file.read(4))
    file.seek(0)
    all_members = _zip_members(file) if is_zip else _tar_members(file)
    total_bytes = 0
    for index, member in enumerate(all_members):
        total_bytes += member.size_bytes
        check_size(total_bytes, max_bytes)
        if index >= MAX_MEMBERS:
            raise OverLimit("DATA_TOO_LARGE", f"The archive holds more than {MAX_MEMBERS:,} files.")
        components = _path_components(member.path)
        if not any(map(is_hidden, components)):
            yield member._replace(path="/".join(components))


def _path_components(path: str) -> list[str]:
    """Splits a path at slashes and backslashes. A path that leads out of the archive is refused."""
    components = [component for component in re.split(r"[/\\]", path) if component not in ("", ".")]
    if ".." in components or _ABSOLUTE_PATH.match(path):
        raise InvalidInput("UNSAFE_PATH", f"The path {path!r} escapes the archive. Pack it again with relative paths.")
    return components


def is_zip_start(start: bytes) -> bool:
    """Whether a file's first bytes are those of a zip archive, which may be empty."""
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def is_tar_start(start: bytes) -> bool:
    """Whether a file's first block is a tar header, which has "ustar" at offset 257."""
    return start[257:262] == b"ustar"


def check_size(size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise OverLimit(
            "DATA_TOO_LARGE", f"The data takes more than {max_bytes:,} bytes, which is NETKILN_MAX_DATA_BYTES."
        )


def _zip_members(file: BinaryIO) -> Iterator[Member]:
    try:  # macOS writes names in UTF-8 without setting the flag that says so.
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    for info in archive.infolist():
        if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise InvalidInput("BAD_DATA", f"{info.filename!r} is encrypted. Pack it again without a password.")
        is_folder = info.filename.endswith(("/", "\\"))
        if not is_folder:
            yield Member(info.filename, info.file_size, partial(archive.open, info))


def _tar_members(file: BinaryIO) -> Iterator[Member]:
    archive = tarfile.open(fileobj=file, mode="r:", errors="backslashreplace")  # noqa: SIM115
    while info := archive.next():
        if info.isfile():
            yield Member(info.name, info.size, partial(archive.fileobject, archive, info))
        elif not info.isdir():
            raise InvalidInput(
                "UNSAFE_PATH",
                f"{info.name!r} is a link or a device, which could lead out of the archive. Pack it again with "
                "tar --dereference --hard-dereference.",
            )
    # tarfile stops silently at a truncated or damaged header. A complete archive ends in two blocks of zeros, and
    # tarfile has read only the first.
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends in the middle")
    file.read(1 << 20)  # Reaching the end of a compressed stream verifies its checksum.
