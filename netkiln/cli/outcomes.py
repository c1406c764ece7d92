"""Words the result of a job that has succeeded, for people to read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from netkiln.cli.output import as_json, table
from netkiln.errors import quoted_list
from netkiln.protocol.metric_text import HEADLINE_METRICS, metrics_text

if TYPE_CHECKING:
    from netkiln import Job
    from netkiln.v1.jobs_pb2 import JobResult, Trial
    from netkiln.v1.models_pb2 import ClassFigures

_TRIALS_SHOWN = 20
_CLASSES_SHOWN = 20
_LEADERBOARD_METRICS = (*HEADLINE_METRICS, "log_loss", "weighted_log_loss")


def outcome_lines(job: "Job") -> list[str]:
    if job.record.HasField("batch"):
        return _batch_lines(job.id, job.result)
    if job.record.HasField("evaluation"):
        return _evaluation_lines(job.result)
    return _new_version_lines(job.result)


def not_default_hint(name: str, version: int) -> str:
    promote = f"netkiln models alias {name}@default {version}"
    return f"It is not the default version. Call it as {name}:{version}, or promote it with: {promote}"


def _batch_lines(job_id: str, result: "JobResult") -> list[str]:
    location = result.output or f"the server; save them with: netkiln jobs download {job_id} FILE"
    lines = [f"{result.rows:,} rows from {result.model}:{result.version} are in {location}"]
    if result.bad_rows:
        lines.append(f"{result.bad_rows:,} of them are bad. The first: {result.first_error}")
    return lines


def _new_version_lines(result: "JobResult") -> list[str]:
    """For the jobs that publish a version: training, a sweep and quantisation."""
    lines = []
    if result.trials:
        lines += [*_leaderboard(result.trials), ""]
    ready = f"{result.model}:{result.version} is ready"
    if result.metrics:
        unit = "tokens" if _is_language_model(result) else "rows"
        lines.append(f"{ready}: {metrics_text(result.metrics)} on {result.rows:,} validation {unit}.")
    else:
        lines.append(f"{ready}.")
    if not result.promoted:
        lines.append(not_default_hint(result.model, result.version))
    return lines


def _evaluation_lines(result: "JobResult") -> list[str]:
    unit = "characters" if _is_language_model(result) else "rows"
    lines = [f"{result.model}:{result.version}: {metrics_text(result.metrics)} on {result.rows:,} {unit}."]
    if result.bad_rows:
        lines.append(f"{result.bad_rows:,} rows cannot be read, and count as mistakes. {result.first_error}")
    if result.unknown_labels:
        count = sum(result.unknown_labels.values())
        labels = quoted_list(sorted(result.unknown_labels))
        lines.append(f"{count:,} {unit} count as mistakes, because training never saw {labels}.")
    if result.per_class:
        lines += ["", *_per_class_table(result.per_class)]
    return lines


def _is_language_model(result: "JobResult") -> bool:
    """A transduce model has nats_per_char too, but it is scored by rows and also has exact_match."""
    return "nats_per_char" in result.metrics and "exact_match" not in result.metrics


def _leaderboard(trials: "Sequence[Trial]") -> list[str]:
    rows = []
    for trial in trials[:_TRIALS_SHOWN]:
        settings = " ".join(f"{key}={value}" for key, value in sorted(as_json(trial.settings).items()))
        was_pruned = trial.share < 1
        epochs = f"{trial.epochs} (pruned)" if was_pruned else trial.epochs
        scores = metrics_text({name: value for name, value in trial.metrics.items() if name in _LEADERBOARD_METRICS})
        rows.append([trial.number, settings, epochs, trial.error or scores])
    return table(["TRIAL", "SETTINGS", "EPOCHS", "VALIDATION"], rows)


def _per_class_table(per_class: "Sequence[ClassFigures]") -> list[str]:
    """Each class's scores beside the confusion matrix. If there are too many classes, only the weakest are listed."""
    header = ["LABEL", "ROWS", "PRECISION", "RECALL", "F1"]
    if len(per_class) > _CLASSES_SHOWN:
        # Classes that have no rows in the data go last, because their scores mean nothing.
        weakest_first = sorted(per_class, key=lambda scores: (scores.rows == 0, scores.f1))
        rows = [_score_cells(scores) for scores in weakest_first[:_CLASSES_SHOWN]]
        footer = f"These are the {_CLASSES_SHOWN} weakest classes; --json has all, with the confusion matrix."
        return [*table(header, rows), footer]
    labels = [scores.label for scores in per_class]
    header += [f"AS {label}" for label in labels]
    rows = []
    for scores in per_class:
        confusion_cells = [str(scores.confusion.get(label, ".")) for label in labels]
        rows.append(_score_cells(scores) + confusion_cells)
    return table(header, rows)


def _score_cells(scores: "ClassFigures") -> list[str]:
    return [scores.label, f"{scores.rows:,}", f"{scores.precision:.1%}", f"{scores.recall:.1%}", f"{scores.f1:.1%}"]
