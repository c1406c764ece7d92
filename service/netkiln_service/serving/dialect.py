"""What differs between the protocols in which a prediction can be asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.inputs import Given, Options
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.model import ServedModel


class Parsed(NamedTuple):
    name: str
    """The model's, with any version or alias."""
    form: Any
    """The request without its elements or its id."""
    raw: list[bytes]
    """Each tensor's elements."""
    tail: bytes = b""
    """To append to the reply."""


class Dialect(Protocol):
    def parse(self, message: bytes) -> Parsed: ...

    def tensors(self, form: Any) -> Sequence[Any]:
        """The request's tensors, each with a name, a datatype and a shape."""

    def options(self, form: Any, model: ServedModel) -> Options: ...

    def encoder(self, form: Any, model: ServedModel) -> Encode:
        """What makes the reply from the graph's first output, any side outputs, and then any other outputs."""

    def with_errors(self, reply: bytes, errors: Mapping[int, str]) -> bytes:
        """Replaces the answers of bad rows, for a request that is not strict."""

    def with_warnings(self, reply: bytes, warnings: Sequence[ResultWarning]) -> bytes: ...

    def embeddings(self, form: Any, model: ServedModel, rows: Array) -> bytes:
        """A reply that holds only embeddings."""

    def generation(self, form: Any, given: Given) -> tuple[GenerateRequest, Callable[[GenerateResponse], bytes]]:
        """For a model that writes: what is asked of it, and the function that makes a reply of its text."""
