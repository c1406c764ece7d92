"""Words the result of a job that has succeeded, for people to read."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from netkiln.cli.output import as_json, table
from netkiln.errors import listing
from netkiln.protocol.metric_text import HEADLINE_METRICS, metrics_text

if TYPE_CHECKING:
    from netkiln import Job


def not_default_hint(name: str, version: int) -> str:
    promote = f"netkiln models alias {name}@default {version}"
    return f"It is not the default version. Call it as {name}:{version}, or promote it with: {promote}"


def outcome_lines(job: "Job") -> list[str]:
    result = job.result
    version, scores = f"{result.model}:{result.version}", metrics_text(result.metrics)
    if job.record.HasField("batch"):
        where = result.output or f"the server; save them with: netkiln jobs download {job.id} FILE"
        bad = [f"{result.bad_rows:,} of them are bad. The first: {result.first_error}"] * bool(result.bad_rows)
        return [f"{result.rows:,} rows from {version} are in {where}", *bad]
    rows = "characters" if job.record.HasField("evaluation") else "tokens"
    rows = rows if "nats_per_char" in result.metrics and "exact_match" not in result.metrics else "rows"
    if not job.record.HasField("evaluation"):
        lines = [
            *_leaderboard(result.trials),
            f"{version} is ready" + (f": {scores} on {result.rows:,} validation {rows}." if scores else "."),
        ]
        return lines if result.promoted else [*lines, not_default_hint(result.model, result.version)]
    lines = [f"{version}: {scores} on {result.rows:,} {rows}."]
    if result.bad_rows:
        lines.append(f"{result.bad_rows:,} rows cannot be read, and count as mistakes. {result.first_error}")
    if unknown := result.unknown_labels:
        count, labels = sum(unknown.values()), listing(sorted(unknown))
        lines.append(f"{count:,} {rows} count as mistakes, because training never saw {labels}.")
    return [*lines, "", *per_class_table(result.per_class)] if result.per_class else lines


def _leaderboard(trials: Sequence[Any]) -> list[str]:
    def row(trial: Any) -> list[object]:
        score = metrics_text(
            {name: value for name, value in trial.metrics.items() if name in (*HEADLINE_METRICS, "log_loss")}
        )
        settings = " ".join(f"{key}={value}" for key, value in sorted(as_json(trial.settings).items()))
        return [trial.number, settings, f"{trial.epochs}{' (pruned)' * (trial.share < 1)}", trial.error or score]

    return [*table(["TRIAL", "SETTINGS", "EPOCHS", "VALIDATION"], map(row, trials[:20])), ""] if trials else []


def per_class_table(per_class: Sequence[Any]) -> list[str]:
    """Each class's figures, with the confusion matrix beside them if it fits."""
    labels = [one.label for one in per_class] if len(per_class) <= 20 else []
    rows = [
        [one.label, f"{one.rows:,}", *(f"{share:.1%}" for share in (one.precision, one.recall, one.f1))]
        + [one.confusion.get(label, ".") for label in labels]
        for one in (per_class if labels else sorted(per_class, key=lambda one: (not one.rows, one.f1))[:20])
    ]
    lines = table(["LABEL", "ROWS", "PRECISION", "RECALL", "F1", *(f"AS {label}" for label in labels)], rows)
    return lines if labels else [*lines, "These are the 20 weakest classes; --json has all, with the confusion matrix."]
