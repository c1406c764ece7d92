"""Works out which folders are parts, such as train and test, and which are classes. A class may have subfolders."""

import re
from collections.abc import Collection, Iterable

from netkiln.files.splits import TOP_FOLDERS_PART, split_role

Folder = tuple[str, ...]
"""The components of a folder's path, such as ("train", "cat")."""
Layout = dict[str, dict[Folder, str]]
"""Maps each part's name to the class of each folder in the part."""

# Names that recording sessions usually have and classes do not: day3, session_12, 2024-01-31.
_SESSION_NAME = re.compile(
    r"(?i)(day|session|run|take|batch|shot|set|part|trial|cam(era)?|video|vid|clip|seq|scene|subject|patient|s|p)"
    r"[ _-]?[0-9]+|[0-9]{4}-?[0-9]{2}-?[0-9]{2}.*"
)
# If more than this share of the subfolders' names are distinct, they are not the same classes repeated in each part.
_DISTINCT_NAMES_SHARE = 0.75


def find_layout(folders: Iterable[Folder]) -> Layout:
    """Assigns a part and a class to each of `folders`, which are the folders that directly hold files."""
    folders = list(folders)
    depth = _skip_common_parents(folders, 0)
    if not _are_splits_inside_classes(folders, depth):
        return _layout_at(folders, root_depth=depth, depth=depth)
    layout: Layout = {}
    for folder in folders:
        label, split = folder[depth:]
        layout.setdefault(split, {})[folder] = label
    return layout


def _layout_at(folders: list[Folder], root_depth: int, depth: int) -> Layout:
    """Decides whether the "top" folders, which are those at `depth`, are classes or parts.

    All `folders` have the same path above `depth`. A part is named by its path from `root_depth` on.
    """
    part_name = "/".join(folders[0][root_depth:depth])
    folders_by_top: dict[str, list[Folder]] = {}
    subfolder_names: dict[str, set[str]] = {}
    for folder in folders:
        top, *below = folder[depth:]
        folders_by_top.setdefault(top, []).append(folder)
        subfolder_names.setdefault(top, set()).update(below[:1])
    tops_as_classes = {folder: folder[depth] for folder in folders}

    if not any(subfolder_names.values()):
        if len(folders_by_top) > 1 and all(map(split_role, folders_by_top)):
            # Folders such as train and test with the files directly in them. A table may hold their labels.
            return {"/".join(folder[root_depth:]): {folder: folder[depth]} for folder in folders}
        return {part_name: tops_as_classes}

    are_splits = _are_named_like_splits(folders_by_top.keys())
    if not are_splits and _look_like_classes(subfolder_names):
        return {part_name: tops_as_classes}

    layout: Layout = {}
    for folders_in_top in folders_by_top.values():
        layout |= _layout_of_part(folders_in_top, root_depth, depth)
    if not are_splits:  # The top folders could still be classes, so both layouts are offered and the user chooses.
        layout[f"{part_name}/{TOP_FOLDERS_PART}".lstrip("/")] = tops_as_classes
    return layout


def _layout_of_part(folders: list[Folder], root_depth: int, depth: int) -> Layout:
    """The layout inside one folder at `depth` that is taken as a part. Files directly in it form a separate part."""
    top = folders[0][: depth + 1]
    subfolders = [folder for folder in folders if folder != top]
    layout: Layout = {}
    if subfolders:
        layout = _layout_at(subfolders, root_depth, _skip_common_parents(subfolders, depth + 1))
    if top in folders:
        part_name = "/".join(top[root_depth:])
        if subfolders:
            part_name += "/loose"
        layout[part_name] = {top: top[-1]}
    return layout


def _are_named_like_splits(names: Collection[str]) -> bool:
    """One split's name among several other names is not enough: in bus, car and train, it is a class."""
    roles = [split_role(name) for name in names]
    has_several_splits = len({role for role in roles if role}) > 1
    is_split_and_one_other = len(names) == 2 and any(roles)
    return all(roles) or has_several_splits or is_split_and_one_other


def _look_like_classes(subfolder_names: dict[str, set[str]]) -> bool:
    """Whether the top folders are classes, judged by the names of the subfolders in each.

    If they were parts, each would contain the same few class folders, and those would not be named like sessions.
    """
    all_names = [name for names in subfolder_names.values() for name in names]
    names_are_distinct = len(set(all_names)) > _DISTINCT_NAMES_SHARE * len(all_names)
    subfolders_are_sessions = all(map(_SESSION_NAME.fullmatch, all_names))
    tops_are_sessions = all(map(_SESSION_NAME.fullmatch, subfolder_names))
    none_has_two_subfolders = all(len(names) < 2 for names in subfolder_names.values())
    return names_are_distinct or (subfolders_are_sessions and not tops_are_sessions) or none_has_two_subfolders


def _are_splits_inside_classes(folders: list[Folder], depth: int) -> bool:
    """Whether every folder is CLASS/SPLIT from `depth` on, as in cat/train and cat/test."""
    return all(
        len(folder) == depth + 2 and split_role(folder[-1]) and not split_role(folder[depth]) for folder in folders
    )


def _skip_common_parents(folders: list[Folder], depth: int) -> int:
    """The first depth, from `depth` on, at which the folders' paths differ or one of them has its last component."""
    while all(len(folder) > depth + 1 and folder[depth] == folders[0][depth] for folder in folders):
        depth += 1
    return depth
