"""A language model takes prompts, and its writer steps through the graph to continue each."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.column_names import match_name
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.kinds.base.answers import Answers, TextAnswers
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, as_texts
from netkiln_core.kinds.base.job_data import DescribedData, JobData
from netkiln_core.kinds.base.pieces import EvaluationSet, Predicted, in_pieces
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.language.scores import per_character
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.vocabulary import Tokens
from netkiln_core.runtime.writer import Writer

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

DEFAULT_TOKENS = 200
DEFAULT_TEMPERATURE = 0.8
_PROMPT_COLUMNS = ("prompt", "text", "text_input")
# Evaluation reads long stretches of the text side by side. Each starts without its context, which costs a few nats.
_STRETCH_TOKENS = 100_000
_MAX_STRETCHES = 64
_PIECE_TOKENS = 2048


class LanguagePipeline(Pipeline):
    piece_rows = 64

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        manifest = self.manifest
        # The state ends with the top layer's output, or in an LSTM with that and the layer's cell.
        top_output_slot = -2 if manifest.spec.network.HasField("lstm") else -1
        self.writer = Writer(
            manifest.vocabulary,
            manifest.state_shape,
            default_max_tokens=DEFAULT_TOKENS,
            default_temperature=DEFAULT_TEMPERATURE,
            embedding_slot=top_output_slot,
        )

    def table_hints(self) -> ReadHints:
        return super().table_hints()._replace(text_column="prompt")

    def aligned(self, table: "Table", options: Options, kept: Sequence[str] = ()) -> "Table":
        named = [name for usual in _PROMPT_COLUMNS if (name := match_name(usual, table.names))]
        if len(table.names) > 1 and not named:
            raise InvalidInput(
                "NO_SUCH_COLUMN", f"{table.name} has several columns. Call the one to continue 'prompt'."
            )
        return table.only((named or table.names)[:1])

    def encode(self, given: Given, options: Options) -> Inputs:
        if len(given) != 1:
            raise InvalidInput("WRONG_INPUTS", "The model takes texts, and nothing else.")
        [(_, texts)] = given
        return _as_prompts(as_texts(texts, "The prompt"))

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        [column] = table.columns  # As it was stored, since spaces at a prompt's ends matter.
        return _as_prompts([text or "" for text in column.cast("large_string").to_pylist()])

    def examples(self, rows: int) -> Inputs:
        return _as_prompts(["a"] * rows)

    def answers(self, options: Options) -> Answers:
        return TextAnswers(self.manifest)

    def check_evaluation(self, data: DescribedData) -> None:
        if not data.first_part.characters:
            raise InvalidInput("BAD_DATA", f"{self.version.name} needs plain text, which {data.dataset.name} is not.")
        data.check_lone_document()

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        """The score is the probability that the model gives each token after the true ones before it.

        Here a row is one step through all the stretches.
        """
        text = data.document().text
        tokens = Tokens(self.manifest.vocabulary).encode(text)
        tokens_before = np.concatenate([[self.manifest.vocabulary.start], tokens[:-1]])
        stretches = min(_MAX_STRETCHES, -(-len(tokens) // _STRETCH_TOKENS))
        steps = -(-len(tokens) // stretches)
        # Each step's place in the text, for each stretch. The last stretch may run past the end.
        places = np.arange(stretches * steps).reshape(stretches, steps).T
        state = np.zeros(self.manifest.state_shape, np.float32).repeat(stretches, axis=1)

        def encode(rows: Sequence[int]) -> Inputs:
            own = places[rows]
            return Inputs(tokens=tokens_before.take(own, mode="clip"), next_tokens=tokens.take(own, mode="clip"))

        def forward(session: Session, inputs: Inputs) -> list[Array]:
            nonlocal state
            log_probabilities, state = session.run({"tokens": np.ascontiguousarray(inputs["tokens"]), "state": state})
            return [np.take_along_axis(log_probabilities, inputs["next_tokens"][..., None], axis=2)[..., 0]]

        def score(predicted: Predicted) -> JobResult:
            nats = -float(predicted.first_output()[places < len(tokens)].sum(dtype=float))
            unseen_characters = Counter(text[place] for place in np.flatnonzero(tokens == 0).tolist())
            return JobResult(rows=len(text), metrics=per_character(nats, len(text)), unknown_labels=unseen_characters)

        return EvaluationSet(steps, in_pieces(range(steps), _PIECE_TOKENS // stretches, encode), score, forward)


def _as_prompts(texts: Sequence[str]) -> Inputs:
    return Inputs(prompts=np.array(texts, object))
