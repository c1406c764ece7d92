"""Metrics for labels, numbers and texts. Each baseline is the best constant answer for the rows that are scored.

scikit-learn is imported inside the functions: only workers install it, and importing it takes over a second.
Where a function works round it, tests/scoring/test_metrics.py shows what scikit-learn alone would do.
"""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.labels import Labels, SpellingMatcher, check_some_known

_MIN_PROBABILITY = 1e-15


def label_metrics(outputs: Array, targets: Array) -> dict[str, float]:
    """Accuracy and log loss, from probabilities of [rows, classes] and each row's class number.

    A target of -1 is a label that the model does not know. It counts as a mistake, and is left out of the log loss.
    """
    from sklearn import metrics

    return {
        "accuracy": float(metrics.accuracy_score(targets, outputs.argmax(axis=1))),
        "log_loss": log_loss(outputs, targets),
    }


def log_loss(outputs: Array, targets: Array, class_weights: Array | None = None) -> float:
    """In nats, over the rows whose target is not -1. With `class_weights`, each row counts by its class's weight."""
    rows = np.flatnonzero(targets >= 0)
    row_weights = None if class_weights is None else class_weights[targets[rows]]
    return _log_loss_of_true_class(outputs[rows, targets[rows]], row_weights)


def _log_loss_of_true_class(probabilities: Array, row_weights: Array | None = None) -> float:
    """Takes only the probability of each row's true class, which is 14 times as quick with 1,000 classes."""
    from sklearn import metrics

    # scikit-learn raises an error on NaN, but callers recognise a diverged model by its metrics not being finite.
    if not len(probabilities) or np.isnan(probabilities).any():
        return math.nan
    # It also refuses values outside 0 to 1, which an imported model's scores may be.
    clipped = probabilities.astype(np.float64).clip(_MIN_PROBABILITY, 1)
    loss = metrics.log_loss(np.ones(len(clipped), int), clipped, labels=[0, 1], sample_weight=row_weights)
    return float(loss) if loss > _MIN_PROBABILITY else 0.0  # It gives 2e-16 for perfect answers.


def label_result(outputs: Array, labels: Labels, classes: Sequence[str]) -> JobResult:
    """The full report on a classifier: `label_metrics`, their baselines, ROC AUC, and the figures of each class."""
    check_some_known(labels.classes, "The data", classes, "the model")
    matcher = SpellingMatcher(classes)
    unknown = {label: count for label, count in labels.counts().items() if count and matcher.position(label) < 0}
    targets = labels.codes_in(classes)
    result = JobResult(rows=len(outputs), metrics=label_metrics(outputs, targets), unknown_labels=unknown)
    _add_class_figures(result, outputs.argmax(axis=1), targets, classes)

    is_known = targets >= 0
    known_targets = targets[is_known]
    class_counts = np.bincount(known_targets, minlength=len(classes))
    result.metrics["baseline_accuracy"] = class_counts.max() / len(outputs)
    result.metrics["baseline_log_loss"] = _log_loss_of_true_class(class_counts[known_targets] / len(known_targets))

    # scikit-learn's multi-class AUC needs every class among the rows, and scores that add up to 1. So this averages
    # its binary AUC, one class against the rest, over the classes that are present.
    present = np.flatnonzero(class_counts)
    if len(present) > 1:
        result.metrics["auc"] = fmean(_binary_auc(outputs[is_known, code], known_targets == code) for code in present)
    return result


def _add_class_figures(result: JobResult, predicted: Array, targets: Array, classes: Sequence[str]) -> None:
    """Adds each class's precision, recall, F1 and row of the confusion matrix."""
    from sklearn import metrics

    precision, recall, f1, support = metrics.precision_recall_fscore_support(
        targets, predicted, labels=np.arange(len(classes)), zero_division=0
    )
    for code, label in enumerate(classes):
        result.per_class.add(
            label=label, rows=int(support[code]), precision=precision[code], recall=recall[code], f1=f1[code]
        )

    # The sparse form of the confusion matrix, since the dense one takes 800 MB for 10,000 classes. It has a row or a
    # column only for each class that occurs.
    confusion = metrics.cluster.contingency_matrix(targets, predicted, sparse=True).tocoo()
    true_codes = np.unique(targets)[confusion.row].tolist()
    predicted_codes = np.unique(predicted)[confusion.col].tolist()
    for true_code, predicted_code, count in zip(true_codes, predicted_codes, confusion.data.tolist(), strict=True):
        if true_code >= 0:
            result.per_class[true_code].confusion[classes[predicted_code]] = count


def _binary_auc(scores: Array, is_positive: Array) -> float:
    from sklearn import metrics

    # scikit-learn refuses the NaN of a diverged model, and the -inf of an imported model's log-probabilities.
    return float(metrics.roc_auc_score(is_positive, np.nan_to_num(scores)))


def regression_metrics(outputs: Array, targets: Array) -> dict[str, float]:
    """RMSE, MAE and R². The last axis counts the target columns, and `outputs` are broadcast to `targets`.

    A target of NaN is missing, and is left out. RMSE and MAE pool all the other values. R² is the mean of each
    column's, and is absent if no column varies.
    """
    from sklearn import metrics

    columns = targets.shape[-1]
    outputs, targets = (array.reshape(-1, columns) for array in np.broadcast_arrays(outputs, targets))
    is_known = ~np.isnan(targets)
    known_targets = targets[is_known]
    known_outputs = outputs[is_known]
    # scikit-learn raises an error on these, but callers recognise a diverged model by its metrics not being finite.
    if not (is_known.any() and np.isfinite(known_outputs).all() and np.isfinite(known_targets).all()):
        return {"rmse": math.nan, "mae": math.nan}
    found = {
        "rmse": float(metrics.root_mean_squared_error(known_targets, known_outputs)),
        "mae": float(metrics.mean_absolute_error(known_targets, known_outputs)),
    }

    # Column by column, since each has its own gaps, and scikit-learn would average in a constant column as 0 or 1.
    r2_scores = []
    for column, rows in enumerate(is_known.T):
        if rows.any() and np.ptp(targets[rows, column]) > 0:
            r2_scores.append(metrics.r2_score(targets[rows, column], outputs[rows, column]))
    if r2_scores:
        found["r2"] = fmean(r2_scores)
    return found


def number_result(outputs: Array, targets: Array, names: Sequence[str]) -> JobResult:
    """The full report on a regression: `errors`, their baselines and, with several targets, each one's `errors`."""
    result = JobResult(rows=len(outputs), metrics=regression_metrics(outputs, targets))
    known = np.ma.masked_invalid(targets)
    result.metrics["baseline_rmse"] = regression_metrics(known.mean(axis=0).filled(0), targets)["rmse"]
    result.metrics["baseline_mae"] = regression_metrics(np.ma.median(known, axis=0).filled(0), targets)["mae"]
    if len(names) > 1:
        for column, name in enumerate(names):
            if not np.isnan(targets[:, column]).all():
                for metric, value in regression_metrics(outputs[:, [column]], targets[:, [column]]).items():
                    result.metrics[f"{metric}/{name}"] = value
    return result


def text_metrics(texts: list[str], wanted: list[str]) -> dict[str, float]:
    """Compares `texts` with the references in `wanted`. BLEU and chrF run from 0 to 100, with sacrebleu's defaults."""
    import jiwer
    import sacrebleu

    return {
        "bleu": sacrebleu.BLEU(force=True).corpus_score(texts, [wanted]).score,
        "chrf": sacrebleu.CHRF().corpus_score(texts, [wanted]).score,
        "wer": jiwer.wer(wanted, texts),
        "cer": float(jiwer.cer(wanted, texts)),
        "exact_match": fmean(text.split() == reference.split() for text, reference in zip(texts, wanted, strict=True)),
    }
