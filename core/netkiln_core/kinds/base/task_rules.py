"""What a spec may set for a task, and the two tasks that several kinds share."""

from typing import NamedTuple


class TaskRules(NamedTuple):
    name: str
    guessed_because: str
    """What in the data suggests this task. It ends the sentence "The task was taken to be ..., because"."""
    losses: tuple[str, ...]
    takes_label_smoothing: bool = False
    takes_class_weights: bool = False


CLASSIFY = TaskRules(
    "classify",
    "the target holds labels, or only a few whole numbers",
    losses=("cross_entropy", "squared_error"),
    takes_label_smoothing=True,
    takes_class_weights=True,
)
REGRESS = TaskRules("regress", "the target holds many numbers, or fractions", losses=("squared_error",))
