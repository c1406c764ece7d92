"""Packs a folder as a reproducible tar file, so that the same names and contents always get the same data set id."""

import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from netkiln.errors import InvalidInput


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def pack_folder(folder: Path, target: BinaryIO) -> None:
    """Follows links and leaves out hidden files."""
    files = ((path.relative_to(folder).as_posix(), path.stat().st_size, path.open("rb")) for path in walk(folder))
    pack(files, target)


def pack(files: Iterable[tuple[str, int, AbstractContextManager[BinaryIO]]], target: BinaryIO) -> None:
    """Writes a tar file to `target`. Each of `files` is a name, a size in bytes, and the opened file."""
    with tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, size_bytes, opened in files:
            member = tarfile.TarInfo(name)
            member.size = size_bytes
            with opened as file:
                archive.addfile(member, file)


def walk(
    folder: Path, check: Callable[[Path], object] | None = None, ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yields the files under `folder` in order of name. It follows links and skips hidden files.

    `check` is called with each path before it is used, and may raise to refuse it. `ancestors` are the real paths of
    the folders that the walk is inside, which reveal a loop of links.
    """
    real_path = folder.resolve()
    if real_path in ancestors:
        raise InvalidInput("BAD_DATA", f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        path = Path(entry.path)
        if check:
            check(path)
        if entry.is_dir():
            yield from walk(path, check, (*ancestors, real_path))
        elif entry.is_file():
            yield path
        else:
            raise InvalidInput("BAD_DATA", f"{path} is a broken link, or not a plain file. Remove it.")
