"""Reads the files that `netkiln predict` is given."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from netkiln.data.class_folders import FolderSource, is_image_name
from netkiln.data.documents import DocumentSource
from netkiln.data.packing import walk
from netkiln.data.sources import open_source
from netkiln.errors import InvalidInput, unreadable


def read_inputs(paths: Iterable[Path], input_names: Sequence[str]) -> Iterator[tuple[list[str], Any]]:
    """Inputs for `predict`, each with a name for every row."""
    try:
        files = [file for path in paths for file in (filter(_is_image, walk(path)) if path.is_dir() else [path])]
        for are_images, group in groupby(files, _is_image):
            if are_images:
                images = list(group)
                yield list(map(str, images)), images
            else:
                yield from (_read_data(path, input_names) for path in group)
    except OSError as error:
        raise unreadable(error) from None


def _is_image(path: Path) -> bool:
    return is_image_name(path.name)


def _read_data(path: Path, input_names: Sequence[str]) -> tuple[list[str], Any]:
    try:
        with path.open("rb") as file, open_source(file, str(path), sys.maxsize) as source:
            if isinstance(source, FolderSource):
                images = dict(sorted(source.images()))
                return [f"{path}/{name}" for name in images], list(images.values())
            if isinstance(source, DocumentSource):
                return [str(path)], [path]
            arrays = {name: array.read() for name, array in source.inputs(input_names).items()}
            if (array := arrays.get("")) is None:
                return [str(path)], arrays
            return [f"{path}[{row}]" for row in range(len(array))], array
    except ModuleNotFoundError:  # Only the server reads text, so this is at most an image without the usual ending.
        return [str(path)], [path]
    except InvalidInput as error:
        if error.reason != "UNKNOWN_FORMAT":
            raise
        return [str(path)], [path]  # It may be an image without the usual ending.
