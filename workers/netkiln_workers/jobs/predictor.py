"""The one loop in which a job runs a model over rows, whether for a batch prediction, an evaluation or a comparison."""

from collections.abc import Callable, Iterable

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.kinds.base.inputs import Inputs
from netkiln_core.kinds.base.pieces import AnsweredPiece, Piece, Predicted
from netkiln_core.kinds.base.pipeline import Version
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.runtime.sessions import Session
from netkiln_workers.attempt import Attempt

# One run of the graph takes inputs of about this size, which stay in the processor's cache.
_RUN_BYTES = 256 << 10
_MIN_RUN_ROWS = 4
_MAX_RUN_ROWS = 256
# A GPU needs so many times more rows to be busy.
_GPU_FACTOR = 16
_TRIAL_ROWS = 64
# Errors that no single row causes, so that looking for that row is pointless.
_WHOLE_JOB_REASONS = ("OUT_OF_MEMORY", "WRONG_INPUTS")


def stored_version(attempt: Attempt, name: str) -> tuple[Version, bytes]:
    """The version and its graph. Reading its files waits out a database outage."""
    models, ref = attempt.store.models, ModelRef.parse(name)
    version = attempt.with_retries(lambda: models.version(ref))
    patient = version._replace(read=lambda file: attempt.with_retries(lambda: version.read(file)))
    return patient, attempt.with_retries(lambda: models.graph(ref))


def load_model(attempt: Attempt, name: str, threads: int | None = None, embeds: bool = False) -> LoadedModel:
    """On the device that would serve it."""
    device = attempt.store.settings.serving_device
    return LoadedModel(
        *stored_version(attempt, name), device=device, threads=threads, trial_rows=[_TRIAL_ROWS], embeds=embeds
    )


class Predictor:
    """Several threads may use one at once."""

    def __init__(
        self,
        model: LoadedModel,
        tick: Callable[[], None],
        *,
        first_output_only: bool = False,
        embedding: bool = False,
        generation: GenerateRequest | None = None,
        forward: Callable[[Session, Inputs], list[Array]] | None = None,
    ) -> None:
        """`generation` has the settings of a model that writes. `forward` replaces the usual way to run the model.

        A job that only scores the first output should keep no others, which may be far larger.
        """
        self._model = model
        self._tick = tick
        self._first_output_only = first_output_only
        self._embedding = embedding
        self._generation = generation or GenerateRequest()
        self._forward = forward
        self._run_rows = _run_rows(model)

    def predict(self, pieces: Iterable[Piece], *, isolates_bad_rows: bool = False) -> Predicted:
        """If it `isolates_bad_rows`, a piece that fails is halved until the rows at fault are alone."""
        predicted = Predicted()
        for piece in pieces:
            self._add(predicted, piece, isolates_bad_rows)
        return predicted

    def _add(self, predicted: Predicted, piece: Piece, isolates_bad_rows: bool) -> None:
        self._tick()
        rows, encode = piece
        try:
            inputs = encode(rows)
            outputs = self.outputs(inputs)
        except (InvalidInput, OverLimit) as error:
            if not isolates_bad_rows or error.reason in _WHOLE_JOB_REASONS:
                raise
            if len(rows) == 1:
                # The message counts rows within this piece, which would mislead in the row's own cell.
                predicted.errors[rows[0]] = error.message.replace("images[0]", "It").replace("Row 1 of the input", "It")
                return
            middle = len(rows) // 2
            self._add(predicted, Piece(rows[:middle], encode), isolates_bad_rows)
            self._add(predicted, Piece(rows[middle:], encode), isolates_bad_rows)
            return
        predicted.pieces.append(AnsweredPiece(rows, outputs))
        predicted.errors.update({rows[place]: message for place, message in inputs.errors.items()})
        predicted.findings.extend(inputs.findings or ())

    def outputs(self, inputs: Inputs) -> list[Array]:
        """The graph's first output or the written texts, then any side outputs, and then the graph's other outputs."""
        model = self._model
        if self._forward:
            return self._forward(model.session, inputs)
        if model.continues_prompts:
            return self._continued(inputs)
        model.pipeline.check_values(inputs)
        first, *others = self._run_graph(inputs)
        if model.writer:
            first = self._written(list(first))
        return [first, *inputs.side_outputs, *others]

    def _continued(self, inputs: Inputs) -> list[Array]:
        """A prompt whose embedding is asked for is not continued."""
        [prompts] = inputs.values()
        if not self._embedding:
            return [self._written(prompts.tolist())]
        assert self._model.writer
        embeddings = self._model.writer.embeddings(self._model.new_stepper(), prompts.tolist())
        return [np.full(len(prompts), "", object), embeddings]

    def _written(self, starts: list[str | Array]) -> Array:
        assert self._model.writer
        texts = self._model.writer.texts(self._model.new_stepper(), starts, self._generation, self._tick)
        return np.array(texts, object)

    def _run_graph(self, inputs: Inputs) -> list[Array]:
        runs = []
        for start in range(0, inputs.rows, self._run_rows):
            self._tick()
            outputs = self._model.session.run(inputs.sliced(start, start + self._run_rows), self._embedding)
            if self._first_output_only:
                outputs = outputs[:1]
            if self._run_rows == 1:  # A model that takes one row at a time may leave out the axis of rows.
                outputs = [output if output.shape[:1] == (1,) else output[None] for output in outputs]
            runs.append(outputs)
        joined = [np.concatenate(arrays) for arrays in zip(*runs, strict=True)]
        if any(len(output) != inputs.rows for output in joined):
            raise InvalidInput("WRONG_SHAPE", "The model's outputs cannot be told apart by row.")
        return joined


def _run_rows(model: LoadedModel) -> int:
    if model.manifest.unbatched_because:
        return 1
    rows = min(max(_MIN_RUN_ROWS, _RUN_BYTES // model.pipeline.row_bytes), _MAX_RUN_ROWS)
    return rows * _GPU_FACTOR if model.session.device == "cuda" else rows
