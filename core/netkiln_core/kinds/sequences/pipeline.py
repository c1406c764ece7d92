"""The pipelines of models that write a text for each text or media file, or that classify media files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.files.splits import EVALUATION, choose_media_part
from netkiln.v1.models_pb2 import Manifest
from netkiln_core.kinds.base.answers import Answers, TextAnswers
from netkiln_core.kinds.base.inputs import FILE_INPUT, MAX_DECODED_BYTES, Given, Inputs, Options
from netkiln_core.kinds.base.job_data import DescribedData, JobData
from netkiln_core.kinds.base.pieces import EvaluationSet, Piece, in_pieces
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.kinds.sequences.media import padded, step_shape, steps_of
from netkiln_core.kinds.sequences.media_plans import refuse_labels_file
from netkiln_core.kinds.text.pipeline import TextPipeline
from netkiln_core.runtime.writer import Writer

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

_EXAMPLE_STEPS = {"image": 1, "video": 4, "audio": 64}


def _decoder_writer(manifest: Manifest) -> Writer:
    return Writer(
        manifest.target_vocabulary,
        manifest.state_shape,
        default_max_tokens=manifest.max_tokens,
        default_temperature=0,
        has_encoder=True,
    )


class TextToTextPipeline(TextPipeline):
    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self.writer = _decoder_writer(self.manifest)

    def answers(self, options: Options) -> Answers:
        return TextAnswers(self.manifest)

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        from netkiln_core.kinds.base.table_scores import evaluation_table
        from netkiln_core.kinds.sequences.scores import scorer

        table = evaluation_table(data, self.manifest, [self.column, *self.manifest.spec.target])
        texts = table[self.column].to_pylist()
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))  # So that pieces need little padding.
        pieces = in_pieces(by_length, self.piece_rows, lambda rows: self.encode_texts([texts[row] for row in rows]))
        return EvaluationSet(len(table), pieces, scorer(data.job, self.manifest, table))


class MediaPipeline(Pipeline):
    """A BYTES tensor holds the files. One that cannot be used is that row's error."""

    piece_rows = 64

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        if self.manifest.task == "transduce":
            self.writer = _decoder_writer(self.manifest)

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return True

    def aligned(self, table: "Table", options: Options, kept: Sequence[str] = ()) -> "Table":
        from netkiln_core.kinds.base.tensor_columns import input_columns

        return table.only(input_columns(table, self.manifest.inputs, kept))

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        from netkiln_core.kinds.base.tensor_columns import tensors_of

        given, _ = tensors_of(table, self.manifest.inputs)
        return self.encode(given, options)

    def encode(self, given: Given, options: Options) -> Inputs:
        name, files = given[0]
        if name == FILE_INPUT:
            return super().encode(given, options)
        if len(given) != 1 or not (files.dtype.hasobject and files.size):
            raise InvalidInput("WRONG_INPUTS", f"The model takes {self.manifest.medium} files, as one BYTES tensor.")
        return self._encode_files(files.ravel().tolist())

    def _encode_files(self, files: Sequence[bytes]) -> Inputs:
        shape = step_shape(self.manifest)
        rows, errors = [], {}
        longest = 0
        for number, content in enumerate(files):
            try:
                rows.append(steps_of(content, self.manifest, "The file"))
            except (InvalidInput, OverLimit) as error:
                errors[number] = error.message
                rows.append(np.ones((1, *shape), np.float32))
            longest = max(longest, len(rows[-1]))
            if 4 * len(rows) * longest * math.prod(shape) > MAX_DECODED_BYTES:
                raise OverLimit("TOO_MANY_ROWS", f"Send fewer than {len(rows):,} such files a request.")
        return Inputs(source=padded(rows, self.manifest)).with_errors(errors)

    def examples(self, rows: int) -> Inputs:
        steps = _EXAMPLE_STEPS[self.manifest.medium]
        return Inputs(source=np.ones((rows, steps, *step_shape(self.manifest)), np.float32))

    def answers(self, options: Options) -> Answers:
        return TextAnswers(self.manifest) if self.writer else super().answers(options)

    def check_evaluation(self, data: DescribedData) -> None:
        lacks_texts = self.writer and not data.dataset.tables
        if not data.is_folder or lacks_texts:
            raise InvalidInput(
                "BAD_DATA",
                f"{self.version.name} needs a folder or archive of {self.manifest.medium} files, as in training.",
            )
        choose_media_part(data.dataset, data.split, EVALUATION, bool(self.manifest.spec.target))
        refuse_labels_file(data)

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        from netkiln_core.kinds.base.alignment import aligned
        from netkiln_core.kinds.sequences.media_rows import CLASS_FOLDER_COLUMNS, media_rows
        from netkiln_core.kinds.sequences.scores import scorer

        targets = self.manifest.spec.target
        open_archive = ExitStack()
        rows = open_archive.enter_context(media_rows(data, EVALUATION, from_table=bool(targets)))
        table = rows.table
        if targets and table.names != CLASS_FOLDER_COLUMNS:
            table = aligned(table, self.manifest, targets)

        def pieces() -> Iterator[Piece]:
            with open_archive:
                while files := dict(islice(rows.files, self.piece_rows)):
                    yield self._piece_of(files)

        return EvaluationSet(len(table), pieces(), scorer(data.job, self.manifest, table))

    def _piece_of(self, files: dict[int, bytes]) -> Piece:
        return Piece(list(files), lambda rows: self._encode_files([files[row] for row in rows]))
