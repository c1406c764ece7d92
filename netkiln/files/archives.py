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


class Member(NamedTuple):
    path: str
    size_bytes: int
    open: Callable[[], IO[bytes]]


def members(file: BinaryIO, max_bytes: int) -> Iterator[Member]:
    """The files that are not hidden, under clean relative paths. Any compression of a tar is already undone."""
    file.seek(0)
    is_zip = is_zip_start(file.read(4))
    file.seek(0)
    total_bytes = 0
    for count, member in enumerate(_zip_members(file) if is_zip else _tar_members(file)):
        total_bytes += member.size_bytes
        check_size(total_bytes, max_bytes)
        if count >= MAX_MEMBERS:
            raise OverLimit("DATA_TOO_LARGE", f"The archive holds more than {MAX_MEMBERS:,} files.")
        steps = [step for step in re.split(r"[/\\]", member.path) if step not in ("", ".")]
        if ".." in steps or re.match(r"[/\\]|[A-Za-z]:[/\\]", member.path):
            raise InvalidInput(
                "UNSAFE_PATH", f"The path {member.path!r} escapes the archive. Pack it again with relative paths."
            )
        if not any(map(is_hidden, steps)):
            yield member._replace(path="/".join(steps))


def is_zip_start(start: bytes) -> bool:
    return start.startswith((b"PK\x03\x04", b"PK\x05\x06"))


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
        if info.flag_bits & 1:
            raise InvalidInput("BAD_DATA", f"{info.filename!r} is encrypted. Pack it again without a password.")
        if not info.filename.endswith(("/", "\\")):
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
    # tarfile takes a cut or damaged header for the end. The true end has a second block of zeros.
    if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends in the middle")
    file.read(1 << 20)  # Reaching the end of a compressed stream verifies its checksum.
