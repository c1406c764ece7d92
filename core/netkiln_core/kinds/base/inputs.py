"""What a caller gives a model, how it wants to be answered, and the arrays that the graph is then run on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln_core.formats.findings import Findings
from netkiln_core.system.machine import memory_bytes

# A request's tensors, each with its name. The name of a lone tensor may be empty.
Given = Sequence[tuple[str, Array]]
# The name of a BYTES tensor that holds one serialised TableFile.
FILE_INPUT = "@file"
# The most that one request's inputs may take once they are encoded. Tiny files can decode to large tensors.
MAX_DECODED_BYTES = min(1 << 30, memory_bytes() // 8)


class Options(NamedTuple):
    """How a request wants to be answered."""

    strict: bool = False
    """Types are not converted, and a bad row fails the request."""
    embedding: bool = False
    """Each answer comes with the network's last hidden layer."""
    top: int = 0
    """How many of the best answers to give, from a model that ranks them."""


class Inputs(dict[str, Array]):
    """A graph's inputs by name: contiguous arrays, in the graph's order."""

    side_outputs: Sequence[Array] = ()
    """Parts of the answer that were found without the graph. They follow the graph's first output."""
    errors: Mapping[int, str] = {}
    """By row: why it has no answer. Such a row is in the arrays only to hold its place."""
    findings: Findings | None = None
    """What the reply should warn of."""

    @property
    def rows(self) -> int:
        return len(next(iter(self.values())))

    def with_errors(self, errors: Mapping[int, str]) -> "Inputs":
        self.errors = errors
        return self

    def sliced(self, start: int, stop: int) -> dict[str, Array]:
        return {name: array[start:stop] for name, array in self.items()}


def is_table_file(given: Given) -> bool:
    return len(given) == 1 and given[0][0] == FILE_INPUT


def as_texts(array: Array, name: str) -> list[str]:
    try:
        return [item.decode() for item in array.flat]
    except (AttributeError, UnicodeDecodeError):
        raise InvalidInput("BAD_TENSOR", f"{name!r} must be text: a BYTES tensor in UTF-8.") from None


def check_decoded_size(count: int, bytes_each: int, what: str) -> None:
    """`what` is the plural of what is counted."""
    most = MAX_DECODED_BYTES // bytes_each
    if count > most:
        raise OverLimit("TOO_MANY_ROWS", f"This model takes {most:,} {what} a request at most.")
