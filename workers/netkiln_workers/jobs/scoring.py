"""Runs a version over a job's images or arrays, with the pipeline and the runtime that serve it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import Evaluation, JobResult, Quantisation
from netkiln_core.formats.media import image_arrays
from netkiln_core.kinds.base.pipeline import Inputs, Options
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session
from netkiln_core.scoring.metrics import label_result
from netkiln_workers.attempt import Attempt
from netkiln_workers.training.progress import Pace

BATCH_ROWS = 64


class Scoring:
    def __init__(self, attempt: Attempt, work: Evaluation | Quantisation, roles: Sequence[str]) -> None:
        self._attempt, models = attempt, attempt.store.models
        self.ref = ModelRef.parse(work.model)
        self.manifest = attempt.with_retries(lambda: models.get(self.ref)).manifest
        self.graph = attempt.with_retries(lambda: models.graph(self.ref))
        self._pipeline = pipeline_of(self.manifest, partial(models.read, self.ref))
        self._selection = (data := attempt.data(work)).selection(roles, isinstance(work, Quantisation))
        attempt.report(f"Running {self.ref} on {self._selection.part.rows:,} rows from {self._selection}.")
        format = self.manifest.image if self.manifest.HasField("image") else None
        self._rows, self.labels = data.images(self._selection, format) if format else data.arrays(self._selection)
        if format and not self._selection.has_files:
            image_arrays.check_whole_set(self._rows, format, self._selection.dataset.name)
        self.all_rows = np.arange(len(self._rows))

    def batches(self, rows: Array) -> Iterator[Inputs]:
        pipeline, size = self._pipeline, 1 if self.manifest.unbatched_because else BATCH_ROWS
        for start in range(0, len(rows), size):
            self._attempt.tick()
            batch = self._rows[rows[start : start + size]]
            batch = image_arrays.to_units(batch, self.manifest.image) if self._selection.has_files else batch
            pipeline.check_values(inputs := pipeline.encode([("", batch)], Options()))
            yield inputs

    def outputs(self, session: Session, rows: Array) -> Array:
        """The model's first output, flat for each row."""
        pace, outputs, done = Pace(len(rows)), [], 0
        for inputs in self.batches(rows):
            done += (count := len(next(iter(inputs.values()))))
            outputs.append(session.run(inputs)[0].reshape(count, -1))
            if pace.report_is_due():
                self._attempt.report(pace.progress(done))
        return np.concatenate(outputs)

    def result(self, outputs: Array, rows: Array) -> JobResult:
        """An imported model is taken to give a score for each class, and without names their labels are 0, 1, 2..."""
        assert self.labels
        classes = list(self.manifest.classes) or list(map(str, range(outputs.shape[1])))
        if outputs.shape[1] != len(classes) or len(classes) < 2:
            raise InvalidInput("NOT_A_CLASSIFIER", f"The first output of {self.ref} is not a score for each class.")
        result = label_result(outputs.astype(float), self.labels._replace(codes=self.labels.codes[rows]), classes)
        if not self.manifest.task:
            del result.metrics["log_loss"], result.metrics["baseline_log_loss"]  # Its scores need not be probabilities.
        return result
