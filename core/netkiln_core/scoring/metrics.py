"""How good answers are. Each baseline is the best constant answer for the very rows that are scored."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.labels import Labels, Matcher, check_some_known


def label_metrics(outputs: Array, targets: Array) -> dict[str, float]:
    """A target of -1 is a label that the model does not know: a mistake, but without a probability."""
    known = np.flatnonzero(targets >= 0)
    return {
        "accuracy": float(np.mean(outputs.argmax(axis=1) == targets)),
        "log_loss": float(-np.log(outputs[known, targets[known]].clip(1e-15)).mean()) + 0.0,
    }


def label_result(outputs: Array, labels: Labels, classes: Sequence[str]) -> JobResult:
    known, targets = Matcher(classes), labels.codes_in(classes)
    check_some_known(labels.classes, "The data", classes, "the model")
    unknown = {label: count for label, count in labels.counts().items() if count and known.position(label) < 0}
    result = JobResult(rows=len(outputs), metrics=label_metrics(outputs, targets), unknown_labels=unknown)

    given, scored = outputs.argmax(axis=1), targets >= 0
    truths, guesses = (np.bincount(codes, minlength=len(classes)) for codes in (targets[scored], given))
    confusion: list[dict[str, int]] = [{} for _ in classes]
    for (truth, guess), count in Counter(zip(targets[scored].tolist(), given[scored].tolist(), strict=True)).items():
        confusion[truth][classes[guess]] = count
    for label, rows, times, row in zip(classes, truths.tolist(), guesses.tolist(), confusion, strict=True):
        right = row.get(label, 0)
        figures = {
            "precision": right / (times or 1),
            "recall": right / (rows or 1),
            "f1": 2 * right / (rows + times or 1),
        }
        result.per_class.add(label=label, rows=rows, confusion=row, **figures)

    shares = truths[present := np.flatnonzero(truths)] / truths.sum()
    result.metrics.update(
        baseline_accuracy=truths.max() / len(outputs), baseline_log_loss=-shares @ np.log(shares) + 0.0
    )
    if len(present) > 1:
        result.metrics["auc"] = fmean(_auc(outputs[scored, code], targets[scored] == code) for code in present)
    return result


def _auc(scores: Array, positive: Array) -> float:
    """The chance that a row of the class scores above another row. A tie counts half."""
    others = np.sort(scores[~positive])
    below = sum(np.searchsorted(others, scores[positive], side).mean() for side in ("left", "right"))
    return float(below / 2 / len(others))


def errors(outputs: Array, targets: Array) -> dict[str, float]:
    """Over the targets that are known. R² is the mean of each target's, along the last axis."""
    outputs, targets = (one.reshape(-1, targets.shape[-1]) for one in np.broadcast_arrays(outputs, targets))
    known = np.ma.masked_array(targets, np.isnan(targets))
    misses = known - outputs
    metrics = {"rmse": float(np.sqrt((misses * misses).mean())), "mae": float(np.abs(misses).mean())}
    if (varies := known.var(axis=0).filled(0) > 0).any():
        metrics["r2"] = float(1 - ((misses * misses).mean(axis=0)[varies] / known.var(axis=0)[varies]).mean())
    return metrics


def number_result(outputs: Array, targets: Array, names: Sequence[str]) -> JobResult:
    result, known = JobResult(rows=len(outputs), metrics=errors(outputs, targets)), np.ma.masked_invalid(targets)
    result.metrics["baseline_rmse"] = errors(known.mean(axis=0).filled(0), targets)["rmse"]
    result.metrics["baseline_mae"] = errors(np.ma.median(known, axis=0).filled(0), targets)["mae"]
    for name, own, wanted in zip(names, outputs.T, targets.T, strict=True) if len(names) > 1 else ():
        if not np.isnan(wanted).all():
            result.metrics.update({f"{key}/{name}": one for key, one in errors(own[:, None], wanted[:, None]).items()})
    return result


def text_metrics(texts: list[str], wanted: list[str]) -> dict[str, float]:
    """BLEU and chrF run from 0 to 100, with sacrebleu's usual settings."""
    import jiwer
    import sacrebleu

    return {
        "bleu": sacrebleu.BLEU(force=True).corpus_score(texts, [wanted]).score,
        "chrf": sacrebleu.CHRF().corpus_score(texts, [wanted]).score,
        "wer": jiwer.wer(wanted, texts),
        "cer": float(jiwer.cer(wanted, texts)),
        "exact_match": fmean(ours.split() == theirs.split() for ours, theirs in zip(texts, wanted, strict=True)),
    }
