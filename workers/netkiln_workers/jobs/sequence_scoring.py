"""Evaluates a model that writes texts, or that reads media files."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.files.splits import EVALUATION
from netkiln.protocol.names import ModelRef
from netkiln.protocol.version_files import DECODER_FILE
from netkiln.v1.jobs_pb2 import Evaluation, JobResult
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.formats.labels import Labels
from netkiln_core.kinds.base.alignment import aligned
from netkiln_core.kinds.base.pipeline import Inputs, Options, Pipeline
from netkiln_core.kinds.base.targets import read_targets
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.kinds.sequences.media_rows import media_rows
from netkiln_core.kinds.text.pipeline import TextPipeline
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.writer import Writer
from netkiln_core.scoring.metrics import label_result, text_metrics
from netkiln_workers.attempt import Attempt
from netkiln_workers.recipes.source_table import evaluation_table

_ROWS = 64
Batches = Iterator[tuple[Sequence[int], Inputs]]


def evaluate(attempt: Attempt, work: Evaluation, manifest: Manifest, session: Session) -> JobResult:
    """A row whose file cannot be used counts as wholly wrong."""
    read = partial(attempt.store.models.read, ModelRef.parse(work.model))
    pipeline, writer = pipeline_of(manifest, read), Writer(manifest) if manifest.state_shape else None
    stepper = writer and writer.stepper(Session(attempt.with_retries(lambda: read(DECODER_FILE))))
    answers: dict[int, object] = {}
    errors: dict[int, str] = {}

    def run(batches: Batches) -> None:
        for rows, inputs in batches:
            attempt.tick()
            found = session.run(inputs)[0]
            texts = (
                writer
                and stepper
                and writer.texts(stepper, list(found), GenerateRequest(beams=work.beams), attempt.tick)
            )
            answers.update(zip(rows, texts or found, strict=True))
            errors.update({rows[row]: error for row, error in inputs.errors.items()})

    if isinstance(pipeline, TextPipeline):
        names = [*manifest.spec.inputs, *manifest.spec.target]
        table = aligned(evaluation_table(attempt, work, manifest), manifest, names)
        run(_texts(pipeline, table[table.names[0]].to_pylist()))
    else:
        with media_rows(attempt.data(work), EVALUATION, bool(manifest.spec.target)) as rows:
            by_name = manifest.spec.target and rows.table.names != ["path", "label"]
            table = aligned(rows.table, manifest, manifest.spec.target) if by_name else rows.table
            run(_files(pipeline, rows.files))
    attempt.warn_of(table.findings.warnings())
    target = table.names[-1]
    if writer:
        pairs = [
            ("" if row in errors else str(answers[row]), text)
            for row, text in enumerate(table[target].to_pylist())
            if text
        ]
        if not pairs:
            raise InvalidInput("LABELS_MISSING", f"No row of {table.name} has a value for {target!r}.")
        result = JobResult(rows=len(pairs), metrics=text_metrics(*map(list, zip(*pairs, strict=True))))
    else:
        labels, known = read_targets(attempt, table, [target], "classify")
        assert isinstance(labels, Labels)
        scores = np.array([answers[row] for row in range(len(table))], float)
        good = np.array([row not in errors for row in range(len(table))])
        result = label_result(scores[known & good], labels._replace(codes=labels.codes[good[known]]), manifest.classes)
        result.metrics["accuracy"] *= result.rows / known.sum()
        result.rows = known.sum()
    result.bad_rows, result.first_error = (
        len(errors),
        f"Row {min(errors) + 1:,}: {errors[min(errors)]}" if errors else "",
    )
    return result


def _texts(pipeline: TextPipeline, texts: Sequence[str]) -> Batches:
    by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    for start in range(0, len(texts), _ROWS):
        yield (rows := by_length[start : start + _ROWS]), pipeline.encode_texts([texts[row] for row in rows])


def _files(pipeline: Pipeline, files: Iterator[tuple[int, bytes]]) -> Batches:
    while some := dict(islice(files, _ROWS)):
        yield list(some), pipeline.encode([("", np.array(list(some.values()), object))], Options())
