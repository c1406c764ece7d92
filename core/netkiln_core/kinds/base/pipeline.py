"""The way from what a caller gives a version to its graph's inputs, and from its outputs to answers and scores.

Requests, batch jobs and evaluations all go through the same pipeline. The defaults here are those of a model that was
trained on a table and gives each row a label or numbers. Modules that import Arrow are imported only where a table
is read, since Arrow takes 40 MB that a server of tensors or texts can spare.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import BatchPrediction
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.formats.tables.hints import ReadHints
from netkiln_core.kinds.base.answers import Answers, LabelAnswers, NumberAnswers
from netkiln_core.kinds.base.inputs import Given, Inputs, Options
from netkiln_core.kinds.base.job_data import DescribedData, JobData
from netkiln_core.kinds.base.pieces import EvaluationSet, Piece, in_pieces
from netkiln_core.kinds.base.table_hints import evaluation_hints
from netkiln_core.kinds.base.table_input import given_table, may_be_packed

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table
    from netkiln_core.runtime.writer import Writer

# A request of up to this size is encoded on the event loop, and a larger one on a thread.
_QUICK_BYTES = 2000
# A job encodes its rows in pieces of about this size.
_PIECE_BYTES = 64 << 20


class Version(NamedTuple):
    name: str
    """For messages, as in digits:3."""
    manifest: Manifest
    read: Callable[[str], bytes]
    """Gives one of its files by name."""


class Pipeline(ABC):
    writer: "Writer | None" = None
    """Set for a model that writes text token by token."""

    def __init__(self, version: Version) -> None:
        """It should be quick, since jobs are checked with it at submission. Files are read in `preload`, or later."""
        self.version = version
        self.manifest = version.manifest
        self.columns = list(self.manifest.spec.inputs)
        """Those that it reads, if it was trained on a table."""

    def preload(self) -> None:  # noqa: B027
        """Reads what it needs from the version's files, so that the first request does not wait for that."""

    # Options.

    def tensor_options(self, input_count: int, wanted_outputs: Collection[str], top: int) -> Options:
        """The options of a request in the Open Inference Protocol, which asks for things by naming outputs."""
        return Options(strict=True, embedding="embedding" in wanted_outputs)

    def check_options(self, options: Options) -> None:
        name = self.version.name
        if options.embedding and not self.manifest.embedding_size:
            raise InvalidInput("NO_EMBEDDING", f"{name} was imported, so its last hidden layer is not known.")
        if options.top:
            raise InvalidInput("WRONG_TASK", f"{name} gives no ranked list, so it takes no top.")

    # Encoding.

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        """Whether `encode` should run on a thread."""
        return size_bytes > _QUICK_BYTES or may_be_packed(given)

    def encode(self, given: Given, options: Options) -> Inputs:
        """From a request's tensors: one for each column, or one that holds a table's file."""
        from netkiln_core.formats.tables.readings import with_file_conventions

        table = given_table(given, self.table_hints(), self.manifest.encoding)
        table = with_file_conventions(self.aligned(table, options))
        inputs = self.encode_table(table, options)
        inputs.findings = table.findings
        return inputs.with_errors({**inputs.errors, **table.faults})

    def table_hints(self) -> ReadHints:
        """How to read a file of rows to predict."""
        return evaluation_hints(self.manifest)._replace(tolerant=True)

    def aligned(self, table: "Table", options: Options, kept: Sequence[str] = ()) -> "Table":
        """The columns that `encode_table` needs, under the names that training used.

        `kept` are columns that a batch job copies to its output, which makes them less likely to be inputs.
        """
        from netkiln_core.kinds.base.alignment import aligned

        return aligned(table, self.manifest, self.columns)

    @abstractmethod
    def encode_table(self, table: "Table", options: Options) -> Inputs:
        """From an aligned table."""

    def prompt_warnings(self, prompt: str) -> list[ResultWarning]:
        """For a request to write text."""
        known = self.manifest.vocabulary.characters  # Empty for subwords, which can spell anything.
        unseen = sorted(character for character in set(prompt) - {"\r"} if character not in known) if known else []
        if not unseen:
            return []
        message = f"Training never saw {quoted_list(unseen)}, so that part of the prompt tells the model nothing."
        return [ResultWarning(reason="UNSEEN_CHARACTER", message=message)]

    def check_values(self, inputs: Mapping[str, Array]) -> None:  # noqa: B027
        """Refuses values that the model cannot have been meant for.

        It is apart from `encode`, because once for a whole batch costs a fraction of once for each request.
        """

    @abstractmethod
    def examples(self, rows: int) -> Inputs:
        """Made-up inputs, for warming up and timing."""

    # Decoding.

    def answers(self, options: Options) -> Answers:
        return LabelAnswers(self.manifest) if self.manifest.classes else NumberAnswers(self.manifest)

    # Jobs.

    @cached_property
    def row_bytes(self) -> int:
        """About what one row takes once it is encoded."""
        return max(1, sum(array.nbytes for array in self.examples(1).values()))

    @property
    def piece_rows(self) -> int:
        """How many rows a job encodes at once."""
        return max(1, _PIECE_BYTES // self.row_bytes)

    def table_pieces(self, table: "Table", options: Options) -> Iterator[Piece]:
        """Of an aligned table."""

        def encode(numbers: Sequence[int]) -> Inputs:
            rows = table.rows(numbers[0], numbers[-1] + 1)
            inputs = self.encode_table(rows, options)
            inputs.findings = rows.findings
            return inputs

        return in_pieces(range(len(table)), self.piece_rows, encode)

    def check_batch(self, work: BatchPrediction) -> None:
        """Refuses, at submission, what a batch job cannot do with this model."""
        self.check_options(Options(embedding=work.embedding, top=work.top))

    def check_evaluation(self, data: DescribedData) -> None:
        """Refuses, at submission, data that it cannot be scored on."""
        part = data.first_part
        if not (data.is_document and part.columns):
            message = f"{self.version.name} needs a table, which {data.dataset.name} is not."
            raise InvalidInput("BAD_DATA", part.table_problem or message)
        data.check_lone_document()

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        from netkiln_core.kinds.base.table_scores import evaluation_table, scored_table

        table = evaluation_table(data, self.manifest, [*self.columns, *self.manifest.spec.target])
        return scored_table(data.job, self.manifest, table, self.table_pieces(table, Options()))

    def check_quantisation(self, data: DescribedData) -> None:
        raise InvalidInput("CANNOT_QUANTISE", "Only models of images or arrays can be quantised, on such data.")
