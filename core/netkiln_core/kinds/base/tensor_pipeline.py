"""The pipeline of a model whose graph takes the caller's own tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, quoted_list
from netkiln.files.splits import CALIBRATION, EVALUATION
from netkiln.protocol.tensors import MEMORY_DTYPES, Array, cast, shape_fits
from netkiln.v1.jobs_pb2 import JobResult
from netkiln.v1.models_pb2 import TensorInfo
from netkiln_core.formats.labels import Labels, check_some_known
from netkiln_core.formats.selection import Selection
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, as_texts, is_table_file
from netkiln_core.kinds.base.job_data import DescribedData, JobData
from netkiln_core.kinds.base.pieces import EncodeRows, EvaluationSet, Predicted, in_pieces
from netkiln_core.kinds.base.pipeline import Pipeline, Version
from netkiln_core.scoring.metrics import label_result

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

_STORED_PIECE_ROWS = 64


class StoredRows(NamedTuple):
    """The arrays or images of a data set, in memory."""

    row_count: int
    labels: Labels | None
    encode: EncodeRows


class TensorPipeline(Pipeline):
    takes_gaps = False
    """Whether a table's missing number becomes NaN. If not, it is that row's error."""

    def __init__(self, version: Version) -> None:
        super().__init__(version)
        self._infos = {info.name: info for info in self.manifest.inputs}

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        return is_table_file(given)

    def encode(self, given: Given, options: Options) -> Inputs:
        if is_table_file(given):
            return super().encode(given, options)
        first_name = next(iter(self._infos), "")
        arrays = {name or first_name: array for name, array in given}
        if len(arrays) != len(given) or arrays.keys() != self._infos.keys():
            found = quoted_list(name[:80] for name, _ in given) or "none"
            raise InvalidInput(
                "WRONG_INPUTS", f"The model takes the tensors {quoted_list(self._infos)}, but got {found}."
            )
        inputs = Inputs()
        for name, info in self._infos.items():
            inputs[name] = np.asarray(self.encode_tensor(info, arrays[name], options.strict), order="C")
        return inputs

    def encode_tensor(self, info: TensorInfo, array: Array, strict: bool) -> Array:
        if array.dtype != MEMORY_DTYPES[info.datatype] and (strict or array.dtype.hasobject):
            hint = " This model takes numbers, not files or text." if array.dtype.hasobject else ""
            raise InvalidInput("BAD_TENSOR", f"The input {info.name!r} must have the datatype {info.datatype}.{hint}")
        if not (info.any_shape or shape_fits(info.shape, array.shape)):
            raise _wrong_shape(info, array)
        array = cast(array, info.datatype, info.name)
        if info.datatype == "BYTES":
            return np.array(as_texts(array, info.name), object).reshape(array.shape)
        return array

    def aligned(self, table: "Table", options: Options, kept: Sequence[str] = ()) -> "Table":
        from netkiln_core.kinds.base.tensor_columns import input_columns, number_readings

        if self.manifest.columns:
            return super().aligned(table, options)
        infos = self.manifest.inputs
        names = input_columns(table, infos, kept)
        if len(names) > len(infos):
            table.check_ordered("each row's numbers as one list, or send a tensor or a file")
        return replace(table.only(names), readings=number_readings(names, infos))

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        from netkiln_core.kinds.base.tensor_columns import tensors_of

        table = table.only(self.columns) if self.columns else table
        given, errors = tensors_of(table, self.manifest.inputs, gaps=self.takes_gaps)
        return self.encode([(name, self._shaped_rows(name, rows)) for name, rows in given], Options()).with_errors(
            errors
        )

    def _shaped_rows(self, name: str, rows: Array) -> Array:
        """Gives a table's flat rows the shape of the input `name`, if they have its size.

        Rows of pixels stay flat, since a table has their channels last and a graph first. `encode_tensor` reorders
        them if it knows how, and otherwise refuses them.
        """
        shape = [len(rows), *self._infos[name].shape[1:]]
        are_pixels = name == "image" and len(shape) == 4
        return rows.reshape(shape) if rows.ndim <= 2 and rows.size == np.prod(shape) and not are_pixels else rows

    def examples(self, rows: int) -> Inputs:
        return made_up_tensors(self.manifest.inputs, rows)

    def check_evaluation(self, data: DescribedData) -> None:
        if self._is_like_training_table(data):
            super().check_evaluation(data)
        else:
            self.check_selection(data.selection(EVALUATION))

    def check_quantisation(self, data: DescribedData) -> None:
        if self._is_like_training_table(data):
            super().check_quantisation(data)
        self.check_selection(data.selection(CALIBRATION, unlabelled=True))

    def _is_like_training_table(self, data: DescribedData) -> bool:
        return bool(self.manifest.columns) and data.is_document and bool(data.first_part.columns)

    def check_selection(self, selection: Selection) -> None:
        """Refuses stored arrays or images that the model cannot take."""
        if selection.classes and self.manifest.classes:
            check_some_known(selection.classes, str(selection), self.manifest.classes, self.version.name)

    def stored_rows(self, data: JobData, split_roles: Sequence[str], unlabelled: bool = False) -> StoredRows:
        selection = data.selection(split_roles, unlabelled)
        data.job.report(f"Running {self.version.name} on {selection.part.rows:,} rows from {selection}.")
        return self.load_rows(data, selection)

    def load_rows(self, data: JobData, selection: Selection) -> StoredRows:
        rows, labels = data.arrays(selection)
        return StoredRows(len(rows), labels, lambda numbers: self.encode([("", rows[numbers])], Options()))

    @property
    def stored_piece_rows(self) -> int:
        return 1 if self.manifest.unbatched_because else _STORED_PIECE_ROWS

    def evaluation_set(self, data: JobData) -> EvaluationSet:
        if self._is_like_training_table(data):
            return super().evaluation_set(data)
        row_count, labels, encode = self.stored_rows(data, EVALUATION)
        assert labels

        def score(predicted: Predicted) -> JobResult:
            return self.score_labels(predicted.first_output().reshape(row_count, -1), labels)

        return EvaluationSet(row_count, in_pieces(range(row_count), self.stored_piece_rows, encode), score)

    def score_labels(self, outputs: Array, labels: Labels) -> JobResult:
        return label_result(outputs.astype(float), labels, self.manifest.classes)


def made_up_tensors(infos: Sequence[TensorInfo], rows: int, other_sizes: int = 8) -> Inputs:
    """A free first axis gets `rows`, and any other free axis `other_sizes`. They hold ones, as a model may divide."""
    inputs = Inputs()
    for info in infos:
        shape = [other_sizes if size < 0 else size for size in info.shape]
        if shape and info.shape[0] < 0:
            shape[0] = rows
        inputs[info.name] = np.full(shape, "a" if info.datatype == "BYTES" else 1, MEMORY_DTYPES[info.datatype])
    return inputs


def _wrong_shape(info: TensorInfo, array: Array) -> InvalidInput:
    note = ", where -1 is any size" if -1 in info.shape else ""
    return InvalidInput(
        "WRONG_SHAPE",
        f"The input {info.name!r} has the shape {list(array.shape)}, but the model takes {list(info.shape)}{note}.",
    )
