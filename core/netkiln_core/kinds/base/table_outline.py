"""A table as its description shows it, and which of its columns a spec makes the targets and the inputs."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

from netkiln.errors import InvalidInput, quoted_list
from netkiln.specs import TrainingSpec
from netkiln.v1.datasets_pb2 import Column, Part
from netkiln_core.formats.column_names import find_column, is_named_as_id, match_name
from netkiln_core.kinds.base.class_checks import MAX_WHOLE_CLASSES, check_classes, check_one_label


class TableOutline:
    def __init__(self, file: str, part: Part, spec: TrainingSpec) -> None:
        if part.table_problem:
            raise InvalidInput("BAD_TABLE", part.table_problem)
        self.file = file
        self.rows = part.rows
        self.columns = {column.name: deepcopy(column) for column in part.columns}
        """By name, with the roles that the spec sets."""
        roles = {self.find_one("the keys of roles", name): role for name, role in spec.roles.items()}
        self.spec = spec.replace(
            target=self.find("target", spec.target), inputs=self.find("inputs", spec.inputs), roles=roles
        )
        """With each column by its exact name."""
        for name, role in roles.items():
            self.columns[name].role = role
        self.check_not_targets(self.spec.inputs)

    def find_one(self, spec_key: str, wanted: str) -> str:
        return find_column(wanted, list(self.columns), self.file, spec_key)

    def find(self, spec_key: str, wanted: Sequence[str]) -> tuple[str, ...]:
        """The exact names of the `wanted` columns. A lone name that no column has may be a list with commas."""
        if len(wanted) == 1 and not match_name(wanted[0], list(self.columns)):
            wanted = wanted[0].split(",")
        return tuple(dict.fromkeys(self.find_one(spec_key, name.strip()) for name in wanted))

    def check_not_targets(self, inputs: Sequence[str]) -> None:
        if both := set(self.spec.target) & set(inputs):
            raise InvalidInput("BAD_SPEC", f"{quoted_list(both)} is the target, so it cannot be an input too.")

    def check_numbers(self, names: Sequence[str]) -> None:
        for name in names:
            column = self.columns[name]
            if column.role != "number" and not column.whole:
                examples = quoted_list(column.examples) or "blanks"
                raise InvalidInput("BAD_VALUES", f"{name!r} in {self.file} must hold numbers, not {examples}.")

    @property
    def non_targets(self) -> list[Column]:
        return [column for column in self.columns.values() if column.name not in self.spec.target]

    @property
    def target(self) -> Column:
        """The first target."""
        if not self.spec.target:
            raise InvalidInput(
                "NO_TARGET",
                f"{self.file} is a table, so it needs a column to predict. Set target to one of: "
                f"{quoted_list(self.columns, 30)}.",
            )
        return self.columns[self.spec.target[0]]

    @property
    def task_is_guessed(self) -> bool:
        """Setting the task, or the target's role, turns off the checks that a guess is plausible."""
        return not self.spec.task and self.target.name not in self.spec.roles

    @cached_property
    def inputs(self) -> list[Column]:
        """The columns from which to predict the target in the same row."""
        target = self.target
        inputs = [self.columns[name] for name in self.spec.inputs] or self._default_inputs()
        self._check_readable(inputs)
        if self.task_is_guessed:
            check_one_label(self.file, target)
        return inputs

    @property
    def has_one_text_input(self) -> bool:
        if len(self.inputs) != 1:
            return False
        [column] = self.inputs
        is_distinct_words = column.role == "id" and not column.whole
        return column.role == "text" or is_distinct_words

    def text_input(self) -> str:
        """The name of the one column that a recurrent network reads."""
        texts = self.inputs
        if len(texts) > 1 and not self.spec.inputs:
            texts = [column for column in texts if column.role == "text"]
        if len(texts) != 1:
            raise InvalidInput(
                "NO_INPUT",
                f"A recurrent network reads one column of text, but {self.file} seems to have {len(texts)}. Set "
                f"inputs to one of: {quoted_list(column.name for column in self.inputs)}.",
            )
        return texts[0].name

    def spec_with_task(self) -> TrainingSpec:
        """With regress or classify, by what the targets hold, unless the spec has a task."""
        spec = self.spec.with_defaults(task="regress" if self._target_is_quantity() else "classify")
        if spec.task == "regress":
            self.check_numbers(spec.target)
        elif len(spec.target) > 1:
            raise InvalidInput("BAD_SPEC", "A classifier has one target. Train a model for each.")
        if spec.task == "classify" and self.task_is_guessed:
            check_classes(self.file, self.rows, self.target)
        return spec

    def _target_is_quantity(self) -> bool:
        target = self.target
        if len(self.spec.target) > 1:
            return True
        if target.role != "number":
            return False
        has_many_values = target.distinct > min(MAX_WHOLE_CLASSES, max(2, self.rows / 2))
        return has_many_values or not target.whole or target.name in self.spec.roles

    def _default_inputs(self) -> list[Column]:
        others = self.non_targets
        if usable := [column for column in others if column.role not in ("id", "media", "list") and column.distinct]:
            return usable
        self._check_readable(others)
        if not others:
            raise InvalidInput("NO_INPUT", f"{self.file} has no column besides the target.")
        # A lone column is used even if all its values differ, as people's names do, unless it is called an id.
        if len(others) == 1 and others[0].distinct and not is_named_as_id(others[0].name):
            return others
        raise InvalidInput(
            "NO_INPUT",
            f"Besides the target, {self.file} has only what was taken for ids and empty columns: "
            f"{quoted_list(column.name for column in others)}. If ids name files, give the folder or archive that "
            "holds both the table and the files. Otherwise, set inputs to use them anyway.",
        )

    def _check_readable(self, inputs: Sequence[Column]) -> None:
        for column in inputs:
            if column.role == "media" and column.examples:
                raise InvalidInput(
                    "FILES_MISSING",
                    f"{column.name!r} in {self.file} names files, such as {column.examples[0]!r}, but the table came "
                    "without them. Give the folder or archive that holds both. To learn from the names themselves, "
                    "set the column's role to text.",
                )
            if column.role in ("media", "list"):
                raise InvalidInput(
                    "NOT_SUPPORTED",
                    f"{column.name!r} in {self.file} holds files or lists, which netkiln cannot train on inside a "
                    "table. Save files in a folder beside a table of their names, and give each number of a list its "
                    "own column.",
                )
