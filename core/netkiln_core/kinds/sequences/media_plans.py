"""What a job makes of sounds in class folders, or of a table that names images, sounds or videos."""

from netkiln.errors import InvalidInput, listing
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Part
from netkiln_core.formats.column_names import find_column
from netkiln_core.kinds.base.class_checks import check_media_classes, check_one_label, no_media_regression


def plan_media(file: str, part: Part, spec: TrainingSpec) -> TrainingSpec:
    if spec.task == "regress":
        raise no_media_regression()
    if part.columns:
        spec = _with_target(file, part, spec)
    elif spec.target or spec.task == "transduce":
        raise InvalidInput("BAD_SPEC", f"{file} has class folders, and no table that gives a text for each file.")
    spec = spec.filled(task="classify")
    medium = part.element_type.replace("file", "image")
    unused = {
        "inputs": not part.columns,
        "roles": not part.columns,
        "window": medium != "video",
        "image_shape": medium == "audio",
        "tokens": spec.task == "classify",
        "vocabulary_size": spec.task == "classify",
    }
    if key := next((key for key, is_unused in unused.items() if is_unused and not spec.is_open(key)), None):
        raise InvalidInput("BAD_SPEC", f"spec.{key} has no meaning for {spec.task} of {medium} files. Leave it out.")
    return spec.but(inputs=())


def _with_target(file: str, part: Part, spec: TrainingSpec) -> TrainingSpec:
    columns = {column.name: column for column in part.columns}
    files = next(name for name, column in columns.items() if column.role == "media")
    others = [name for name in columns if name != files]
    if len(spec.target or others) != 1:
        raise InvalidInput("NO_TARGET", f"Set target to the one column of {file} to predict: {listing(others, 30)}.")
    target = columns[find_column(spec.target[0], list(columns), file, "target") if spec.target else others[0]]
    if target.name == files:
        raise InvalidInput("BAD_SPEC", f"{files!r} names the files, so it cannot be the target.")
    inputs = [
        find_column(one.strip(), list(columns), file, "inputs") for given in spec.inputs for one in given.split(",")
    ]
    roles = {find_column(name, list(columns), file, "the keys of roles"): role for name, role in spec.roles.items()}
    used = [*inputs, *(name for name, role in roles.items() if name != target.name and role != "id")]
    if beside_files := [name for name in used if name != files]:
        raise InvalidInput(
            "NOT_SUPPORTED",
            f"netkiln cannot yet use {listing(dict.fromkeys(beside_files))} together with the files that {files!r} "
            "names. Leave inputs and roles out to learn from the files alone, or give the table without the files "
            "to learn from its columns.",
        )
    task = spec.task or _task(file, part.rows, target, roles.get(target.name))
    return spec.but(task=task, target=(target.name,))


def _task(file: str, rows: int, target: Column, role: str | None) -> str:
    if role == "number":
        raise no_media_regression()
    if role:
        return "transduce" if role == "text" else "classify"
    check_one_label(file, target)
    has_words = target.role in ("text", "id") or any(" " in example for example in target.examples)
    if has_words and (target.whole or target.number_share < 0.5 or target.role == "text"):
        return "transduce"
    check_media_classes(file, rows, target)
    return "classify"
