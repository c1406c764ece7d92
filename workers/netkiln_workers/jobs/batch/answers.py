"""A model's answers for a block of rows, as columns. The pipeline and the graph are those that serve it online."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from netkiln.protocol.manifests import takes_whole_table
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln_core.formats.streams import Block
from netkiln_core.formats.tables.readings import with_readings
from netkiln_core.formats.tables.table import Table
from netkiln_core.kinds.base.answers import OutputColumns, list_column
from netkiln_core.kinds.base.inputs import Inputs, Options
from netkiln_core.kinds.base.pieces import Piece, Predicted, in_pieces
from netkiln_workers.attempt import Attempt
from netkiln_workers.jobs.predictor import Predictor, load_model


class Answerer:
    def __init__(self, attempt: Attempt, work: BatchPrediction, threads: int) -> None:
        model = load_model(attempt, work.model, threads, embeds=work.embedding)
        self.pipeline = model.pipeline
        self._kept = work.keep
        self._options = Options(embedding=work.embedding, top=work.top)
        self._answers = self.pipeline.answers(self._options)
        self._predictor = Predictor(model, attempt.tick, embedding=work.embedding, generation=work.generation)

    def aligned(self, block: Block) -> Table:
        """The columns that the model reads."""
        if block.arrays is not None:
            return block.table
        return self.pipeline.aligned(block.table, self._options, self._kept)

    def answer(self, block: Block) -> OutputColumns:
        """The last column is error. What there is to warn of goes into the findings of the block's table."""
        table = with_readings(self.aligned(block), block.readings)
        if takes_whole_table(self.pipeline.manifest):
            columns = self._columns(self._predictor.outputs(self.pipeline.encode_table(table, self._options)))
            return {**columns, "error": pa.nulls(len(columns["prediction"]), pa.string())}
        predicted = self._predictor.predict(self._pieces(table, block.arrays), isolates_bad_rows=True)
        table.findings.extend(predicted.findings)
        predicted.errors.update(table.faults)
        return self._row_by_row(predicted, len(table))

    def _pieces(self, table: Table, arrays: dict[str, Array] | None) -> Iterator[Piece]:
        if arrays is None:
            return self.pipeline.table_pieces(table, self._options)

        def encode(rows: Sequence[int]) -> Inputs:
            given = [(name, array[rows[0] : rows[-1] + 1]) for name, array in arrays.items()]
            return self.pipeline.encode(given, self._options)

        return in_pieces(range(len(table)), self.pipeline.piece_rows, encode)

    def _columns(self, outputs: Sequence[Array]) -> OutputColumns:
        if not self._options.embedding:
            return self._answers.columns(outputs)
        *others, embeddings = outputs
        return {**self._answers.columns(others), "embedding": list_column(embeddings[self._answers.input_rows(others)])}

    def _row_by_row(self, predicted: Predicted, row_count: int) -> OutputColumns:
        """Each row has either an answer or an error, and nulls for the other."""
        tables = [pa.table(self._columns(piece.outputs)) for piece in predicted.pieces]
        answers = pa.concat_tables(tables) if tables else pa.table({"prediction": pa.nulls(0)})
        messages = np.full(row_count, None, object)
        if bad_rows := list(predicted.errors):
            messages[bad_rows] = list(predicted.errors.values())
            places = np.full(row_count, -1)
            places[predicted.rows()] = np.arange(len(answers))
            places[bad_rows] = -1
            answers = answers.take(pa.array(places, mask=places < 0))
        columns = dict(zip(answers.column_names, answers.columns, strict=True))
        return {**columns, "error": pa.array(messages, pa.string())}
