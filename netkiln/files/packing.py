"""Packs a folder as a tar file whose bytes depend only on names and contents, so that its id does too."""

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
    pack(((one.relative_to(folder).as_posix(), one.stat().st_size, one.open("rb")) for one in walk(folder)), target)


def pack(files: Iterable[tuple[str, int, AbstractContextManager[BinaryIO]]], target: BinaryIO) -> None:
    """Each file comes with its name and size."""
    with tarfile.open(fileobj=target, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, size_bytes, opened in files:
            member = tarfile.TarInfo(name)
            member.size = size_bytes
            with opened as file:
                archive.addfile(member, file)


def walk(folder: Path, check: Callable[[Path], object] = Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """`check` sees each path first, and may refuse it."""
    if (real := folder.resolve()) in above:
        raise InvalidInput("BAD_DATA", f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        check(path := Path(entry.path))
        if entry.is_dir():
            yield from walk(path, check, (*above, real))
        elif entry.is_file():
            yield path
        else:
            raise InvalidInput("BAD_DATA", f"{path} is a broken link, or not a plain file. Remove it.")
