"""Reads the files that `netkiln predict` is given."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from netkiln.errors import unreadable
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource, is_audio_name, is_image_name
from netkiln.files.packing import walk
from netkiln.files.sources import open_source
from netkiln.protocol.names import check_encoding


def read_inputs(paths: Iterable[Path], input_names: Sequence[str], audio: bool) -> Iterator[tuple[list[str], Any]]:
    """Inputs for `predict`, each with a name for every row."""

    def is_media(path: Path) -> bool:
        return (is_audio_name if audio else is_image_name)(path.name)

    try:
        files = [file for path in paths for file in (filter(is_media, walk(path)) if path.is_dir() else [path])]
        for are_media, group in groupby(files, is_media):
            if are_media:
                media = list(group)
                yield list(map(str, media)), media
            else:
                yield from (_read_data(path, input_names, audio) for path in group)
    except OSError as error:
        raise unreadable(error) from None


def read_text(path: str | Path, encoding: str) -> str:
    try:
        with open(path, "rb") as file:
            return DocumentSource("text", str(path), file, sys.maxsize, check_encoding(encoding)).text
    except OSError as error:
        raise unreadable(error) from None


def _read_data(path: Path, input_names: Sequence[str], audio: bool) -> tuple[list[str], Any]:
    with path.open("rb") as file, open_source(file, str(path), sys.maxsize) as source:
        if isinstance(source, FolderSource):
            images = dict(sorted(source.images(audio)))
            return [f"{path}/{name}" for name in images], list(images.values())
        if isinstance(source, DocumentSource):
            return [str(path)], [path]  # A table, or an image without the usual ending.
        arrays = {name: array.read() for name, array in source.inputs(input_names).items()}
        if (array := arrays.get("")) is None:
            return [str(path)], arrays
        return [f"{path}[{row}]" for row in range(len(array))], array
