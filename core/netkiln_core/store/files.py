"""Reads and atomically writes files, on the local disk or on S3. A `place` is a path or an s3:// URL."""

import io
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import fsspec

from netkiln.errors import needs_extras


class Draft(NamedTuple):
    """A file that is being written, and that readers cannot see until it is committed."""

    file: BinaryIO
    finish: Callable[[], None]
    """Ends the writing and makes the content durable. This is the slow step."""
    commit: Callable[[bool], None]
    """Makes the file visible. The argument allows replacing an existing file, which else raises FileExistsError."""


def file_system(place: str) -> tuple[Any, str]:
    """The fsspec file system for `place`, and the path within it. S3 is configured by the usual AWS_* variables."""
    if not place.startswith("s3://"):
        return fsspec.filesystem("file"), place.removeprefix("file://")
    with needs_extras("s3"):
        from netkiln_core.store.s3 import S3
    return S3(use_listings_cache=False, default_block_size=8 << 20), place.removeprefix("s3://")


def open_file(place: str) -> BinaryIO:
    if not place.startswith("s3://"):
        return open(place, "rb")
    files, key = file_system(place)
    # The wrapper adds readline(limit), which s3fs's own files lack.
    return cast(BinaryIO, io.BufferedReader(files.open(key, "rb"), 1 << 16))


@contextmanager
def draft(place: str, tag: str = "") -> Iterator[Draft]:
    """Starts a new file at `place`. It is discarded unless it has been committed when the block ends.

    A local draft is a hidden file with `tag` in its name. Earlier drafts with the same tag, which a killed process may
    have left, are removed.
    """
    files, path = file_system(place)
    manager = _s3_draft(files, path) if place.startswith("s3://") else _local_draft(Path(path), tag)
    with manager as new_draft:
        yield new_draft


@contextmanager
def _s3_draft(files: Any, key: str) -> Iterator[Draft]:
    file = files.open(key, "wb", autocommit=False, block_size=16 << 20)
    committed = False

    def commit(replace: bool) -> None:
        nonlocal committed
        if not replace and files.exists(key):
            raise FileExistsError(key)
        file.commit()
        committed = True

    try:
        yield Draft(file, file.close, commit)
    finally:
        if not committed:
            file.closed = True  # Otherwise s3fs uploads what is left when the file is garbage-collected.
            with suppress(Exception):  # Whatever stopped the writing is the error to report.
                file.discard()


@contextmanager
def _local_draft(target: Path, tag: str) -> Iterator[Draft]:
    target.parent.mkdir(parents=True, exist_ok=True)
    if tag:
        for abandoned in target.parent.glob(f".{tag}*.partial"):
            abandoned.unlink(missing_ok=True)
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
            os.fsync(folder)  # A rename survives a power cut only once its folder is synced.
        finally:
            os.close(folder)

    try:
        with partial.open("xb") as file:
            yield Draft(file, finish, commit)
    finally:
        partial.unlink(missing_ok=True)
