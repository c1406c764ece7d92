"""Scores written texts, and the labels of media files. A row whose file cannot be used counts as wholly wrong."""

from collections.abc import Callable

import numpy as np

from netkiln.v1.jobs_pb2 import JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.formats.labels import Labels
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.job_data import RunningJob
from netkiln_core.kinds.base.pieces import Predicted
from netkiln_core.kinds.base.targets import no_targets, read_targets
from netkiln_core.scoring.metrics import label_result, text_metrics


def scorer(job: RunningJob, manifest: Manifest, table: Table) -> Callable[[Predicted], JobResult]:
    """The last column of `table` has the right answers."""

    def score(predicted: Predicted) -> JobResult:
        job.warn_of(table.findings.warnings())
        if manifest.task == "transduce":
            result = _score_texts(table, predicted)
        else:
            result = _score_labels(job, manifest, table, predicted)
        if errors := predicted.errors:
            result.bad_rows = len(errors)
            result.first_error = f"Row {min(errors) + 1:,}: {errors[min(errors)]}"
        return result

    return score


def _score_texts(table: Table, predicted: Predicted) -> JobResult:
    target = table.names[-1]
    references = table[target].to_pylist()
    rows = [row for row, reference in enumerate(references) if reference]
    if not rows:
        raise no_targets(table, [target])
    written = predicted.first_output()
    texts = ["" if row in predicted.errors else written[row] for row in rows]
    return JobResult(rows=len(rows), metrics=text_metrics(texts, [references[row] for row in rows]))


def _score_labels(job: RunningJob, manifest: Manifest, table: Table, predicted: Predicted) -> JobResult:
    labels, has_label = read_targets(job, table, table.names[-1:], "classify")
    assert isinstance(labels, Labels)
    is_readable = ~np.isin(np.arange(len(table)), list(predicted.errors))
    probabilities = predicted.first_output().astype(float)[has_label & is_readable]
    result = label_result(probabilities, labels._replace(codes=labels.codes[is_readable[has_label]]), manifest.classes)
    labelled_rows = int(has_label.sum())
    result.metrics["accuracy"] *= result.rows / labelled_rows
    result.rows = labelled_rows
    return result
