"""Reads the files that `netkiln predict` is given."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from netkiln.errors import unreadable
from netkiln.files.documents import DocumentSource
from netkiln.files.folders import FolderSource, is_audio_name, is_image_name
from netkiln.files.packing import walk
from netkiln.files.sources import open_source
from netkiln.protocol.names import check_encoding


class NamedInputs(NamedTuple):
    """The inputs for one call of `predict`."""

    names: list[str]
    """A name for each row, or one name for a whole file whose number of rows is not known yet."""
    inputs: Any


def read_inputs(paths: Iterable[Path], input_names: Sequence[str], audio: bool) -> Iterator[NamedInputs]:
    """Groups files into calls of `predict`. Consecutive images, or with `audio` sounds, share a call.

    A folder stands for the media files in it. `input_names` are the names of the model's inputs.
    """

    def is_media(path: Path) -> bool:
        return is_audio_name(path.name) if audio else is_image_name(path.name)

    try:
        files: list[Path] = []
        for path in paths:
            if path.is_dir():
                files.extend(filter(is_media, walk(path)))
            else:
                files.append(path)
        for are_media, group in groupby(files, is_media):
            if are_media:
                media = list(group)
                yield NamedInputs([str(path) for path in media], media)
            else:
                for path in group:
                    yield _read_data_file(path, input_names, audio)
    except OSError as error:
        raise unreadable(error) from None


def read_text(path: str | Path, encoding: str) -> str:
    """Reads a text file. If `encoding` is empty, it is detected."""
    try:
        with open(path, "rb") as file:
            return DocumentSource("text", str(path), file, sys.maxsize, check_encoding(encoding)).text
    except OSError as error:
        raise unreadable(error) from None


def _read_data_file(path: Path, input_names: Sequence[str], audio: bool) -> NamedInputs:
    """Reads an archive, a file of arrays or a table."""
    with path.open("rb") as file, open_source(file, str(path), sys.maxsize) as source:
        if isinstance(source, FolderSource):
            contents = dict(sorted(source.images(audio)))
            return NamedInputs([f"{path}/{name}" for name in contents], list(contents.values()))
        if isinstance(source, DocumentSource):  # A table, or an image without a usual extension. The server reads it.
            return NamedInputs([str(path)], [path])
        arrays = {name: array.read() for name, array in source.inputs(input_names).items()}
        if "" not in arrays:  # One array for each of the model's inputs.
            return NamedInputs([str(path)], arrays)
        rows = arrays[""]
        return NamedInputs([f"{path}[{index}]" for index in range(len(rows))], rows)
