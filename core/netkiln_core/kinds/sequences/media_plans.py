"""What a job makes of sounds in class folders, or of a table that names images, sounds or videos."""

from netkiln.errors import InvalidInput, quoted_list
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Part
from netkiln_core.formats.column_names import find_column
from netkiln_core.kinds.base.class_checks import check_media_classes, check_one_label, no_media_regression
from netkiln_core.kinds.base.job_data import DescribedData


def plan_media(file: str, part: Part, spec: TrainingSpec) -> TrainingSpec:
    if spec.task == "regress":
        raise no_media_regression()
    if part.columns:
        spec = _with_target(file, part, spec)
    elif spec.target or spec.task == "transduce":
        raise InvalidInput("BAD_SPEC", f"{file} has class folders, and no table that gives a text for each file.")
    spec = spec.with_defaults(task="classify")
    medium = medium_of(part)
    meaningless_keys = []
    if not part.columns:
        meaningless_keys += ["inputs", "roles"]
    if medium != "video":
        meaningless_keys.append("window")
    if medium == "audio":
        meaningless_keys.append("image_shape")
    if spec.task == "classify":
        meaningless_keys += ["tokens", "vocabulary_size"]
    for key in meaningless_keys:
        if not spec.is_unset(key):
            raise InvalidInput(
                "BAD_SPEC", f"spec.{key} has no meaning for {spec.task} of {medium} files. Leave it out."
            )
    return spec.replace(inputs=())


def medium_of(part: Part) -> str:
    """One of audio, image and video. A description calls the images in class folders files."""
    return "image" if part.element_type == "file" else part.element_type


def refuse_labels_file(data: DescribedData) -> None:
    if data.labels:
        raise InvalidInput(
            "BAD_DATA", f"{data.dataset.name} has its labels in folders or a table, so it takes no labels file."
        )


def _with_target(file: str, part: Part, spec: TrainingSpec) -> TrainingSpec:
    columns = {column.name: column for column in part.columns}
    files = next(name for name, column in columns.items() if column.role == "media")
    others = [name for name in columns if name != files]
    if len(spec.target or others) != 1:
        raise InvalidInput(
            "NO_TARGET", f"Set target to the one column of {file} to predict: {quoted_list(others, 30)}."
        )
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
            f"netkiln cannot yet use {quoted_list(dict.fromkeys(beside_files))} together with the files that {files!r} "
            "names. Leave inputs and roles out to learn from the files alone, or give the table without the files "
            "to learn from its columns.",
        )
    task = spec.task or _guess_task(file, part.rows, target, roles.get(target.name))
    return spec.replace(task=task, target=(target.name,))


def _guess_task(file: str, rows: int, target: Column, role: str | None) -> str:
    """`role` is the one that the spec gives the target, if any."""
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
