"""A model's answers for a block of rows, as columns. The pipeline and the graph are those that serve it online."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import HELD_AS, Array
from netkiln.protocol.version_files import DECODER_FILE
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.streams import Block
from netkiln_core.formats.tables.readings import with_readings
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.pipeline import Inputs, Options
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session, place, with_embedding
from netkiln_core.runtime.stepping import step_example
from netkiln_core.runtime.writer import Writer
from netkiln_workers.attempt import Attempt

OutputColumns = dict[str, Any]
# Inputs of this size stay in the processor's cache, and a GPU needs many times more to be busy.
_RUN_BYTES, _MOST_RUN_ROWS, _GPU_FACTOR = 256 << 10, 256, 16
_PREPARED_BYTES, _MOST_TEXTS = 64 << 20, 64


class Answerer:
    def __init__(self, attempt: Attempt, work: BatchPrediction, threads: int) -> None:
        models, ref = attempt.store.models, ModelRef.parse(work.model)
        self.manifest = manifest = attempt.with_retries(lambda: models.get(ref)).manifest
        self._work, self._tick, self._asked = work, attempt.tick, Options(embedding=work.embedding, top=work.top)
        self.pipeline = attempt.with_retries(lambda: pipeline_of(manifest, partial(models.read, ref)))
        graph, state_shape = attempt.with_retries(lambda: models.graph(ref)), manifest.state_shape
        self._continues = manifest.task == "generate"
        trial = step_example(state_shape, 64) if self._continues else self.pipeline.examples(64)
        graph = with_embedding(graph) if work.embedding and not self._continues else graph
        self.session = place(graph, attempt.store.settings.serving_device, [trial], threads)
        row_bytes = max(1, sum(array.nbytes for array in trial.values()) // 64)
        rows = min(max(4, _RUN_BYTES // row_bytes), _MOST_RUN_ROWS) * (
            _GPU_FACTOR if self.session.device == "cuda" else 1
        )
        self._run_rows = 1 if manifest.unbatched_because else rows
        self._prepared_rows = (
            _MOST_TEXTS if manifest.HasField("vocabulary") or manifest.medium else max(1, _PREPARED_BYTES // row_bytes)
        )
        self._writer, self._steps = Writer(manifest) if state_shape else None, self.session
        if manifest.task == "transduce":
            self._steps = Session(
                attempt.with_retries(lambda: models.read(ref, DECODER_FILE)), self.session.device, threads
            )

    def aligned(self, block: Block) -> Table:
        """The columns that the model reads."""
        if self._continues:
            return _prompts(block.table)
        if block.arrays is not None:
            return block.table
        return self.pipeline.aligned(block.table, self._asked, spared=self._work.keep)

    def answer(self, block: Block) -> OutputColumns:
        """With `error` last. What there is to warn of goes into the findings of the block's table."""
        block = block._replace(table=with_readings(self.aligned(block), block.readings))
        if self.manifest.HasField("series"):
            return self._forecast(block.table)
        count, step = len(block.table), self._prepared_rows
        errors: dict[int, str] = {}
        found = [
            one
            for start in range(0, count, step)
            for one in self._tried(block, start, min(count, start + step), errors)
        ]
        errors |= block.table.faults
        messages = np.full(count, None, object)
        messages[list(errors)] = list(errors.values())
        answers = pa.concat_tables(pa.table(self._columns(outputs)) for _, outputs in found) if found else None
        places = np.full(count, -1)
        places[[row for rows, _ in found for row in rows] if errors else slice(None)] = np.arange(len(answers or ()))
        places[list(errors)] = -1
        if answers is None:
            answers = pa.table({"prediction": pa.nulls(0)})
        answers = answers.take(pa.array(places, mask=places < 0)) if errors else answers
        return {
            **dict(zip(answers.column_names, answers.columns, strict=True)),
            "error": pa.array(messages, pa.string()),
        }

    def _tried(
        self, block: Block, start: int, stop: int, errors: dict[int, str]
    ) -> Iterator[tuple[range, list[Array]]]:
        """Rows that fail together are halved, until those at fault are alone."""
        try:
            outputs, found = self._outputs(block, start, stop)
        except (InvalidInput, OverLimit) as error:
            if error.reason in ("OUT_OF_MEMORY", "WRONG_INPUTS"):
                raise
            if stop - start == 1:
                errors[start] = error.message.replace("images[0]", "It").replace("Row 1 of the input", "It")
                return
            for half in ((start, (start + stop) // 2), ((start + stop) // 2, stop)):
                yield from self._tried(block, *half, errors)
            return
        errors.update({start + row: error for row, error in found.items()})
        yield range(start, stop), outputs

    def _outputs(self, block: Block, start: int, stop: int) -> tuple[list[Array], Any]:
        self._tick()
        if self._writer and self._continues:
            prompts, stepper = block.table.rows(start, stop).columns[0], self._writer.stepper(self._steps)
            texts = [text or "" for text in prompts.cast(pa.large_string()).to_pylist()]
            if self._work.embedding:
                return [np.full(len(texts), "", object), self._writer.embeddings(stepper, texts)], {}
            return [np.array(self._writer.texts(stepper, texts, self._work.generation, self._tick), object)], {}
        if block.arrays is None:
            inputs = self.pipeline.encode_table(rows := block.table.rows(start, stop), self._asked)
            inputs.findings = rows.findings
        else:
            inputs = self.pipeline.encode(
                [(name, array[start:stop]) for name, array in block.arrays.items()], self._asked
            )
        self.pipeline.check_values(inputs)
        outputs = self._run(inputs)
        if self._writer:
            texts = self._writer.texts(
                self._writer.stepper(self._steps), list(outputs[0]), self._work.generation, self._tick
            )
            outputs[0] = np.array(texts, object)
        block.table.findings.extend(inputs.findings or ())
        return outputs, inputs.errors

    def _run(self, inputs: Inputs) -> list[Array]:
        pieces, rows = [], len(next(iter(inputs.values())))
        for start in range(0, rows, self._run_rows):
            self._tick()
            some = {name: array[start : start + self._run_rows] for name, array in inputs.items()}
            outputs = self.session.run(some, self._work.embedding)
            is_lone = self._run_rows == 1
            pieces.append([one[None] if is_lone and one.shape[:1] != (1,) else one for one in outputs])
        first, *rest = map(np.concatenate, zip(*pieces, strict=True))
        if any(len(one) != rows for one in (first, *rest)):
            raise InvalidInput("WRONG_SHAPE", "The model's outputs cannot be told apart by row.")
        return [first, *inputs.side_outputs, *rest]

    def _columns(self, outputs: list[Array]) -> OutputColumns:
        manifest = self.manifest
        if not manifest.task:
            names = ["prediction", *(info.name for info in manifest.outputs[1:])]
            return dict(zip(names, map(_lists, outputs), strict=True))
        embedding = {"embedding": _lists(outputs[-1])} if self._work.embedding else {}
        first, *more = outputs[:-1] if embedding else outputs
        if manifest.classes:
            labels = pa.array(manifest.classes[:], pa.string()).take(first.argmax(axis=1))
            return {"prediction": labels, "probabilities": _struct(first, manifest.classes), **embedding}
        if more:  # Top items.
            known = ~np.isnan(more[1])
            starts = np.r_[0, known.sum(axis=1).cumsum()]
            items, ratings = (
                pa.ListArray.from_arrays(starts, pa.array(one[known], kind))
                for one, kind in zip(more, ("string", "double"), strict=True)
            )
            return {"prediction": items, "ratings": ratings, **embedding}
        several = first.ndim > 1 and first.shape[1] > 1
        return {"prediction": _struct(first, manifest.spec.target) if several else pa.array(first.ravel()), **embedding}

    def _forecast(self, table: Table) -> OutputColumns:
        """As online, the rows are the steps ahead of each series."""
        forecast, times, names, *embedding = self._run(self.pipeline.encode_table(table, self._asked))
        owners, steps = np.nonzero(times != "")
        columns = self._columns([forecast[owners, steps], *(one[owners] for one in embedding)])
        series = {"series": pa.array(names[owners])} if self.manifest.spec.series_column else {}
        return {**series, "time": pa.array(times[owners, steps]), **columns, "error": pa.nulls(len(steps), pa.string())}


def _struct(rows: Array, names: Any) -> Any:
    return pa.StructArray.from_arrays(list(map(pa.array, np.ascontiguousarray(rows.T))), list(names))


def _lists(rows: Array) -> Any:
    array = pa.array(rows.ravel().astype(HELD_AS["FP32"]) if rows.dtype == np.float16 else rows.ravel())
    for axis in range(rows.ndim - 1, 0, -1):
        array = pa.ListArray.from_arrays(np.arange(np.prod(rows.shape[:axis]) + 1) * rows.shape[axis], array)
    return array


def _prompts(table: Table) -> Table:
    named = [name for one in ("prompt", "text", "text_input") if (name := match_name(one, table.names))]
    if len(table.names) > 1 and not named:
        raise InvalidInput("NO_SUCH_COLUMN", f"{table.name} has several columns. Call the one to continue 'prompt'.")
    return table.only((named or table.names)[:1])
