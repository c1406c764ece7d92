"""A job's rows in pieces that are encoded one at a time, and what running a model over them gives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.findings import Findings
from netkiln_core.kinds.base.inputs import Inputs

if TYPE_CHECKING:
    from netkiln_core.runtime.sessions import Session

# Takes rows by their numbers.
EncodeRows = Callable[[Sequence[int]], Inputs]


class Piece(NamedTuple):
    rows: Sequence[int]
    encode: EncodeRows
    """It takes all of `rows`, or any run of them."""


def in_pieces(rows: Sequence[int], size: int, encode: EncodeRows) -> Iterator[Piece]:
    return (Piece(rows[start : start + size], encode) for start in range(0, len(rows), size))


class AnsweredPiece(NamedTuple):
    rows: Sequence[int]
    outputs: list[Array]


@dataclass
class Predicted:
    pieces: list[AnsweredPiece] = field(default_factory=list)
    errors: dict[int, str] = field(default_factory=dict)
    """By row: why it has no answer. If such a row is in a piece, its outputs there mean nothing."""
    findings: Findings = field(default_factory=Findings)

    def rows(self) -> Array:
        """The numbers of the rows in all the pieces, in the order in which they were answered."""
        return np.concatenate([np.zeros(0, np.int64), *(piece.rows for piece in self.pieces)])

    def first_output(self) -> Array:
        """For all the pieces, in the order of the rows' numbers."""
        return np.concatenate([piece.outputs[0] for piece in self.pieces])[np.argsort(self.rows())]


class EvaluationSet(NamedTuple):
    """Rows whose right answers are known."""

    row_count: int
    pieces: Iterable[Piece]
    score: Callable[[Predicted], JobResult]
    forward: "Callable[[Session, Inputs], list[Array]] | None" = None
    """Runs the graph on a piece, if what is scored is not the answer that a caller would get."""
