"""The interface of a kind of model.

A `Kind` plans and checks jobs from the description of their data. What concerns one trained version is its `Pipeline`.
The service imports every kind at its start, so a kind imports its pipeline, and with it Arrow, only when asked for one.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.manifests import InputForm
from netkiln.specs import Rnn, TrainingSpec
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base import format_1
from netkiln_core.kinds.base.job_data import DescribedData
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.base.table_outline import TableOutline
from netkiln_core.kinds.base.task_rules import TaskRules
from netkiln_core.sizing.costs import check_size, recurrent_cost

RECURRENT_NETWORKS = ("lstm", "gru", "rnn")
COLUMN_KEYS = frozenset({"target", "inputs", "roles"})
TOKEN_KEYS = frozenset({"window", "tokens", "vocabulary_size"})


@dataclass(frozen=True)
class TrainingRequest:
    """A spec and the data to train on."""

    data: DescribedData
    spec: TrainingSpec

    @property
    def seems_a_table(self) -> bool:
        """Whether a document is meant as a table, and not as running text."""
        part = self.data.first_part
        has_table_form = len(part.columns) > 1 or part.resembles_table or self.data.dataset.format != "text"
        return has_table_form or bool(self.spec.target)

    @cached_property
    def table(self) -> TableOutline:
        """Raises if the document cannot be read as a table."""
        return TableOutline(self.data.dataset.name, self.data.first_part, self.spec)


class Kind(ABC):
    name: str
    """As a manifest stores it."""
    title: str
    """What messages call such a job, as in "spec.window has no meaning for a table"."""
    tasks: tuple[TaskRules, ...]
    networks: tuple[str, ...]
    """The default comes first."""
    spec_keys: frozenset[str]
    """The keys that it reads, of those that not every kind does. Another kind's key is refused."""
    own_network_keys: frozenset[str] = frozenset()
    """The keys of a network that only this kind reads."""
    column_keys: tuple[str, ...] = ("target", "inputs")
    """The spec keys that name the columns which a model reads or predicts."""
    inherited_keys: frozenset[str] = frozenset()
    """The keys that `start_from` takes from the earlier version, besides the task, the network and the columns."""
    ensemble_methods: tuple[str, ...] = ("restarts", "boosting")
    files: tuple[str, ...] = ()
    """The names of the files that only its versions have. A bundle may hold no file that no kind names."""
    graph_names: frozenset[str] = frozenset()
    """The names of its graphs' inputs and outputs, if a graph is of no use without the rest of its version."""

    # Planning a training job.

    @abstractmethod
    def claims(self, request: TrainingRequest) -> bool:
        """Whether the job is of this kind. It is asked only if no kind before it in the registry claims the job."""

    @abstractmethod
    def plan(self, request: TrainingRequest) -> TrainingSpec:
        """The spec with its task, and with its columns by their exact names."""

    def suggestion(self, request: TrainingRequest, refusal: InvalidInput) -> str:
        """A sentence to add if no kind can take the job, but the user may have meant this one."""
        return ""

    def spec_keys_for(self, data: DescribedData) -> frozenset[str]:
        return self.spec_keys

    def check_spec(self, spec: TrainingSpec) -> None:  # noqa: B027
        """Refuses values that do not suit this kind, in keys that it reads."""

    def check_training(self, request: TrainingRequest, planned: TrainingSpec) -> None:
        """Refuses, at submission, data or a network that the job would fail on. The default is for a document."""
        if isinstance(planned.network, Rnn):
            one_step = recurrent_cost(planned.network, planned.network.embedding or 1, 1)
            check_ensemble_size(planned, one_step.parameters)
        request.data.check_lone_document()

    def can_continue(self, earlier: Manifest, data: DescribedData) -> bool:
        """Whether a version of this kind can be trained further on the data."""
        return data.is_document

    def inherited(self, earlier: Manifest, data: DescribedData) -> dict[str, Any]:
        """The values that a job which starts from a version of this kind has, unless its spec sets them."""
        keys = {"task", "network", "ensemble", *self.inherited_keys}
        if data.first_part.columns:
            keys.update(self.column_keys)
        earlier_spec = TrainingSpec.parse(earlier.spec)
        return {key: getattr(earlier_spec, key) for key in keys}

    def roles_left_out_quietly(self, manifest: Manifest) -> set[str]:
        """A column that the model does not use gets a warning, unless it has one of these roles."""
        return {"id"}

    def advice_on_unused_columns(self, spec: TrainingSpec) -> str:
        """A sentence to add to that warning."""
        return ""

    # Trained versions.

    @abstractmethod
    def pipeline(self, version: Version) -> Pipeline: ...

    def input_form(self, manifest: Manifest) -> InputForm:
        return InputForm.ROWS

    def mark(self, manifest: Manifest) -> None:
        """Stores in a manifest that its version is of this kind."""
        manifest.kind = self.name
        manifest.input_form = self.input_form(manifest)

    def recognises(self, manifest: Manifest) -> bool:
        """Whether a manifest of format 1 or 2, which stored no kind, is of this kind."""
        return False

    def upgrade_format_1(self, manifest: Manifest) -> None:
        """Adds the readings of the columns, which format 1 did not store."""
        format_1.add_readings(manifest, number_targets=manifest.task == "regress")

    def upgrade_format_2(self, manifest: Manifest) -> None:  # noqa: B027
        """Adds what format 3 stores of this kind, besides its name."""

    # Shared by the kinds and the planner.

    def task_rules(self, task: str | None) -> TaskRules | None:
        return next((rules for rules in self.tasks if rules.name == task), None)

    @contextmanager
    def naming_guess(self, asked: TrainingSpec, task: str | None) -> Iterator[None]:
        """Adds to a refusal that `task` was guessed, since the guess may be the mistake."""
        try:
            yield
        except (InvalidInput, OverLimit) as error:
            rules = self.task_rules(task)
            # Data that is classified without a target has labels of its own, which allow no other task.
            has_own_labels = task == "classify" and not asked.target
            if asked.task or has_own_labels or not rules:
                raise
            guess = f"The task was taken to be {task}, because {rules.guessed_because}. If that is wrong, set task."
            raise type(error)(error.reason, f"{error.message} {guess}") from None


def bad_spec(message: str) -> InvalidInput:
    return InvalidInput("BAD_SPEC", message)


def check_ensemble_size(spec: TrainingSpec, parameters_each: int) -> None:
    members = spec.ensemble.size if spec.ensemble else 1
    check_size(members * parameters_each)
