"""Images or sounds in one folder for each class."""

import posixpath
from collections.abc import Iterable, Mapping

import numpy as np

from netkiln.errors import InvalidInput
from netkiln_core.formats.folder_layouts import Folder, find_layout
from netkiln_core.formats.labels import Labels


def classes_by_part(name: str, paths: Iterable[str]) -> dict[str, dict[str, str]]:
    """By part: each path and its class. Sorted, so that a folder and any archive of it give the same rows."""
    by_folder: dict[Folder, list[str]] = {}
    for path in sorted(paths):
        by_folder.setdefault(tuple(path.split("/")[:-1]), []).append(path)
    if not by_folder:
        raise InvalidInput(
            "BAD_DATA",
            f"{name} holds no images or sounds. Put them in a folder for each class, or in a table; for IDX, "
            ".npy or .npz data, give the file itself.",
        )
    wrapper = tuple(posixpath.commonpath(list(map("/".join, by_folder))).split("/"))
    if loose := by_folder.get(()) or (len(by_folder) > 1 and by_folder.get(wrapper)):
        raise InvalidInput(
            "BAD_DATA",
            f"{loose[0]!r} in {name} is not in a class folder. Put each file in a folder that is named after "
            "its class, or add a table with a column of the files' names.",
        )
    return {
        part: {path: label for folder, label in classes.items() for path in by_folder[folder]}
        for part, classes in find_layout(by_folder).items()
    }


def folder_labels(name: str, classes_by_path: Mapping[str, str]) -> Labels:
    return Labels.of(np.array(list(classes_by_path.values())), name)
