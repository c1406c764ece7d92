"""Works out which folders are parts, such as train and test, and which are classes. A class may have subfolders."""

import re
from collections.abc import Iterable

from netkiln.files.splits import TOP_FOLDERS_PART, split_role

Folder = tuple[str, ...]
Layout = dict[str, dict[Folder, str]]
"""By part: each folder of files, and its class."""

# How recordings are named, and classes are not: day3, session_12, 2024-01-31.
_COUNTED = re.compile(
    r"(?i)(day|session|run|take|batch|shot|set|part|trial|cam(era)?|video|vid|clip|seq|scene|subject|patient|s|p)"
    r"[ _-]?[0-9]+|[0-9]{4}-?[0-9]{2}-?[0-9]{2}.*"
)


def find_layout(folders: Iterable[Folder]) -> Layout:
    folders = list(folders)
    depth = _shared_depth(folders, 0)
    if not _are_parts_inside_classes(folders, depth):
        return _layout_below(folders, depth, depth)
    layout: Layout = {}
    for folder in folders:
        layout.setdefault(folder[-1], {})[folder] = folder[depth]
    return layout


def _layout_below(folders: list[Folder], root: int, depth: int) -> Layout:
    """`folders` are alike above `depth`. A part's name is its path from `root`."""
    name = "/".join(folders[0][root:depth])
    by_top: dict[str, list[Folder]] = {}
    for folder in folders:
        by_top.setdefault(folder[depth], []).append(folder)
    tops_as_classes = {folder: folder[depth] for folder in folders}
    children = {top: {folder[depth + 1] for folder in own if folder[depth + 1 :]} for top, own in by_top.items()}
    roles = [split_role(top) for top in by_top]
    if not any(children.values()):
        if len(by_top) > 1 and all(roles):  # Files without classes, which a table may label.
            return {"/".join(folder[root:]): {folder: folder[depth]} for folder in folders}
        return {name: tops_as_classes}
    are_splits = len(set(roles) - {""}) > 1 or all(roles) or (any(roles) and len(by_top) == 2)
    if not are_splits and _are_classes(children):
        return {name: tops_as_classes}
    layout: Layout = {}
    for top, own in by_top.items():
        if inside := [folder for folder in own if folder[depth + 1 :]]:
            layout |= _layout_below(inside, root, _shared_depth(inside, depth + 1))
        if loose := [folder for folder in own if not folder[depth + 1 :]]:
            layout["/".join([*loose[0][root:], *(["loose"] if inside else [])])] = {loose[0]: top}
    if not are_splits:  # Either reading is possible, so the user has to choose.
        layout[f"{name}/{TOP_FOLDERS_PART}".lstrip("/")] = tops_as_classes
    return layout


def _are_classes(children: dict[str, set[str]]) -> bool:
    """For folders with subfolders. Parts would have the same classes in each, which are not merely counted."""
    names = [name for own in children.values() for name in own]
    have_own_names = len(set(names)) > 0.75 * len(names)
    are_counted = all(map(_COUNTED.fullmatch, names)) and not all(map(_COUNTED.fullmatch, children))
    return have_own_names or are_counted or max(map(len, children.values())) < 2


def _are_parts_inside_classes(folders: list[Folder], depth: int) -> bool:
    """As in cat/train and cat/test."""
    return all(
        len(folder) == depth + 2 and split_role(folder[-1]) and not split_role(folder[depth]) for folder in folders
    )


def _shared_depth(folders: list[Folder], depth: int) -> int:
    """Passes over folders that hold all the others."""
    while all(len(folder) > depth + 1 and folder[depth] == folders[0][depth] for folder in folders):
        depth += 1
    return depth
