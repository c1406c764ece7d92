"""An evaluation job: the model predicts rows whose right answers are known, and its kind scores the predictions."""

from collections.abc import Iterable, Iterator

from netkiln.protocol.names import ModelRef
from netkiln.v1.jobs_pb2 import Job
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.kinds.base.pieces import Piece
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.predictor import Predictor, load_model
from netkiln_workers.training.progress import ProgressMeter


def evaluate(attempt: Attempt, job: Job) -> None:
    work = job.evaluation
    model = load_model(attempt, work.model)
    rows = model.pipeline.evaluation_set(attempt.data(work))
    generation = GenerateRequest(beams=work.beams)
    predictor = Predictor(model, attempt.tick, first_output_only=True, generation=generation, forward=rows.forward)
    predicted = predictor.predict(with_progress(attempt, rows.pieces, rows.row_count))
    result = rows.score(predicted)
    ref = ModelRef.parse(work.model)
    result.model = ref.name
    result.version = ref.version or 0
    attempt.succeed(result)


def with_progress(attempt: Attempt, pieces: Iterable[Piece], row_count: int) -> Iterator[Piece]:
    """Gives the same pieces, and reports now and then how many rows are done."""
    pace = ProgressMeter(row_count)
    done = 0
    for piece in pieces:
        yield piece
        done += len(piece.rows)
        if pace.report_is_due():
            attempt.report(pace.progress(done))
