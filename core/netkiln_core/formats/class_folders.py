"""Labels images or sounds by the folders that they are in, where each class has its own folder."""

import posixpath
from collections.abc import Iterable, Mapping

import numpy as np

from netkiln.errors import InvalidInput
from netkiln_core.formats.folder_layouts import Folder, find_layout
from netkiln_core.formats.labels import Labels


def classes_by_part(name: str, paths: Iterable[str]) -> dict[str, dict[str, str]]:
    """Maps the name of each part, such as "train", to the class of each file in it, by path.

    The paths are sorted, so that a folder and any archive of it give the same rows in the same order.
    """
    files_by_folder: dict[Folder, list[str]] = {}
    for path in sorted(paths):
        folder = tuple(path.split("/")[:-1])
        files_by_folder.setdefault(folder, []).append(path)
    if not files_by_folder:
        raise InvalidInput(
            "BAD_DATA",
            f"{name} holds no images or sounds. Put them in a folder for each class, or in a table; for IDX, "
            ".npy or .npz data, give the file itself.",
        )
    unlabelled = _files_outside_class_folders(files_by_folder)
    if unlabelled:
        raise InvalidInput(
            "BAD_DATA",
            f"{unlabelled[0]!r} in {name} is not in a class folder. Put each file in a folder that is named after "
            "its class, or add a table with a column of the files' names.",
        )
    parts = {}
    for part, class_by_folder in find_layout(files_by_folder).items():
        parts[part] = {path: label for folder, label in class_by_folder.items() for path in files_by_folder[folder]}
    return parts


def _files_outside_class_folders(files_by_folder: Mapping[Folder, list[str]]) -> list[str]:
    """Files at the top of the archive, or directly inside a folder that contains all the other folders."""
    if () in files_by_folder:
        return files_by_folder[()]
    if len(files_by_folder) == 1:
        return []
    common_parent = posixpath.commonpath(["/".join(folder) for folder in files_by_folder])
    return files_by_folder.get(tuple(common_parent.split("/")), [])


def folder_labels(name: str, classes_by_path: Mapping[str, str]) -> Labels:
    return Labels.of(np.array(list(classes_by_path.values())), name)
