"""Turns what a caller gives into a graph's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.tensors import HELD_AS, Array, cast, shape_fits
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln_core.formats.findings import Findings

if TYPE_CHECKING:
    from netkiln_core.formats.tables.table import Table

Given = Sequence[tuple[str, Array]]
# The name of a BYTES tensor that holds one serialised TableFile.
FILE_INPUT = "@file"

# Tiny files can decode to large tensors.
MAX_DECODED_BYTES = 1 << 30


class Options(NamedTuple):
    """How a request wants to be answered."""

    strict: bool = False
    """Types are not converted, and a bad row fails the request."""
    embedding: bool = False
    top: int = 0


class Inputs(dict[str, Array]):
    """Contiguous arrays, in the graph's order."""

    side_outputs: Sequence[Array] = ()
    """What the reply holds after the graph's first output."""
    errors: Mapping[int, str] = {}
    """The rows that only hold a place, and why."""
    findings: Findings | None = None
    """What the reply should warn of."""

    def failing(self, errors: Mapping[int, str]) -> "Inputs":
        self.errors = errors
        return self


def as_texts(array: Array, name: str) -> list[str]:
    try:
        return [item.decode() for item in array.flat]
    except (AttributeError, UnicodeDecodeError):
        raise InvalidInput("BAD_TENSOR", f"{name!r} must be text: a BYTES tensor in UTF-8.") from None


def _is_table(given: Given) -> bool:
    return len(given) == 1 and given[0][0] == FILE_INPUT


class Pipeline:
    """For a model that takes tensors as they are."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self.inputs = manifest, {info.name: info for info in manifest.inputs}
        self.columns = list(manifest.spec.inputs)
        """Those that it reads, if it was trained on a table."""

    def is_slow(self, size_bytes: int, given: Given, options: Options) -> bool:
        """Whether `encode` should have a thread."""
        return _is_table(given)

    def aligned(
        self, table: "Table", options: Options, also: Sequence[str] = (), spared: Sequence[str] = ()
    ) -> "Table":
        """The columns for `encode_table`, and `also` those, under the names that training used."""
        from netkiln_core.kinds.base.alignment import aligned  # Arrow takes 40 MB, and tensors need none.
        from netkiln_core.kinds.base.tensor_columns import input_columns, number_readings

        if self._manifest.columns:
            return aligned(table, self._manifest, [*self.columns, *also])
        names = input_columns(table, self._manifest.inputs, spared)
        if len(names) > len(self._manifest.inputs):
            table.check_ordered("each row's numbers as one list, or send a tensor or a file")
        return replace(table.only(names), readings=number_readings(names, self._manifest.inputs))

    def encode_table(self, table: "Table", options: Options) -> Inputs:
        from netkiln_core.kinds.base.tensor_columns import tensors_of

        table = table.only(self.columns) if self.columns else table
        given, errors = tensors_of(table, self._manifest.inputs, gaps=not self._manifest.task)
        return self.encode(given, Options()).failing(errors)

    def in_blocks(self, table: "Table") -> Iterator[tuple[int, Inputs]]:
        """A large table's inputs, each with the number of its first row."""
        rows = 64 if self._manifest.HasField("vocabulary") else max(1024, 4_000_000 // len(self.columns))
        for first in range(0, len(table), rows):
            inputs = self.encode_table(block := table.rows(first, first + rows), Options())
            table.findings.extend(block.findings)
            yield first, inputs

    def encode_given_table(self, given: Given, options: Options) -> Inputs:
        from netkiln_core.formats.tables.readings import by_own_conventions
        from netkiln_core.kinds.base.table_input import given_table

        table = by_own_conventions(self.aligned(given_table(given, self._manifest), options))
        inputs = self.encode_table(table, options)
        inputs.findings = table.findings
        return inputs.failing({**inputs.errors, **table.faults})

    def encode(self, given: Given, options: Options) -> Inputs:
        """A lone tensor's name is implied."""
        if _is_table(given):
            return self.encode_given_table(given, options)
        strict = options.strict
        arrays = {name or next(iter(self.inputs), ""): array for name, array in given}
        if len(arrays) != len(given) or arrays.keys() != self.inputs.keys():
            found = listing(name[:80] for name, _ in given) or "none"
            raise InvalidInput("WRONG_INPUTS", f"The model takes the tensors {listing(self.inputs)}, but got {found}.")
        return Inputs(
            {name: np.asarray(self._one(info, arrays[name], strict), order="C") for name, info in self.inputs.items()}
        )

    def _one(self, info: TensorInfo, array: Array, strict: bool) -> Array:
        if array.dtype != HELD_AS[info.datatype] and (strict or array.dtype.hasobject):
            hint = " This model takes numbers, not files or text." if array.dtype.hasobject else ""
            raise InvalidInput("BAD_TENSOR", f"The input {info.name!r} must have the datatype {info.datatype}.{hint}")
        if not (info.any_shape or shape_fits(info.shape, array.shape)):
            raise _wrong_shape(info, array)
        array = cast(array, info.datatype, info.name)
        return np.array(as_texts(array, info.name), object).reshape(array.shape) if info.datatype == "BYTES" else array

    def check_values(self, inputs: Mapping[str, Array]) -> None:
        """Apart from `encode`, because once for a whole batch it costs a fraction of once for each request."""

    def examples(self, rows: int, other_sizes: int = 8) -> Inputs:
        """Made-up inputs, for warming up and timing. Ones, since a model may divide by them."""
        shapes = {
            name: [rows if n < 0 else n for n in info.shape[:1]] + [other_sizes if n < 0 else n for n in info.shape[1:]]
            for name, info in self.inputs.items()
        }
        return Inputs(
            {
                name: np.full(shapes[name], "a" if info.datatype == "BYTES" else 1, HELD_AS[info.datatype])
                for name, info in self.inputs.items()
            }
        )


def _wrong_shape(info: TensorInfo, array: Array) -> InvalidInput:
    return InvalidInput(
        "WRONG_SHAPE",
        f"The input {info.name!r} has the shape {list(array.shape)}, but the model takes {list(info.shape)}"
        + (", where -1 is any size." if -1 in info.shape else "."),
    )
