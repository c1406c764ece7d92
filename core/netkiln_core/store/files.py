"""Files in a folder or on S3, which appear whole or not at all."""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

import fsspec

from netkiln.errors import needs_extras


def file_system(place: str) -> tuple[Any, str]:
    """S3's address and credentials come from the usual AWS_* variables."""
    if not place.startswith("s3://"):
        return fsspec.filesystem("file"), place.removeprefix("file://")
    with needs_extras("s3"):
        import s3fs
    return s3fs.S3FileSystem(use_listings_cache=False, default_block_size=8 << 20), place.removeprefix("s3://")


def open_file(place: str) -> BinaryIO:
    if not place.startswith("s3://"):
        return open(place, "rb")
    files, key = file_system(place)
    return cast(BinaryIO, io.BufferedReader(files.open(key, "rb"), 1 << 16))  # s3fs's own readline takes no limit.


@contextmanager
def draft(place: str, tag: str = "") -> Iterator[tuple[BinaryIO, Callable[[], None], Callable[[bool], None]]]:
    """Gives a file to write, a call that ends the writing, and a quick one that makes it appear.

    The last is told whether it may replace a file, and raises FileExistsError otherwise. A local draft is a hidden file
    with `tag` in its name.
    """
    files, path = file_system(place)
    with _object_draft(files, path) if place.startswith("s3://") else _local_draft(Path(path), tag) as calls:
        yield calls


@contextmanager
def _object_draft(files: Any, key: str) -> Iterator[Any]:
    file, committed = files.open(key, "wb", autocommit=False, block_size=16 << 20), False

    def commit(replace: bool) -> None:
        nonlocal committed
        if not replace and files.exists(key):
            raise FileExistsError(key)
        file.commit()
        committed = True

    try:
        yield file, file.close, commit
    finally:
        if not committed:
            with suppress(Exception):  # Whatever stopped the writing is the error to report.
                file.discard()


@contextmanager
def _local_draft(target: Path, tag: str) -> Iterator[Any]:
    target.parent.mkdir(parents=True, exist_ok=True)
    for earlier in target.parent.glob(f".{tag}*.partial") if tag else ():
        earlier.unlink(missing_ok=True)
    partial = target.with_name(f".{tag}{secrets.token_hex(8)}.partial")

    def finish() -> None:
        file.flush()
        os.fsync(file.fileno())

    def commit(replace: bool) -> None:
        if not replace and os.path.lexists(target):
            raise FileExistsError(target)
        partial.replace(target)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    try:
        with partial.open("xb") as file:
            yield file, finish, commit
    finally:
        partial.unlink(missing_ok=True)
