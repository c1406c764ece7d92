"""The limits on one run of a model, and how a batch is kept within them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from netkiln.errors import NetkilnError, OverLimit
from netkiln.protocol.tensors import Array
from netkiln_core.runtime.stopping import run_too_long
from netkiln_core.system.machine import memory_is_nearly_full
from netkiln_core.system.settings import Settings

_MAX_OUTPUT_BYTES = 256 << 20
_MAX_QUEUED_BYTES = 1 << 30


class RunLimits(NamedTuple):
    seconds: float = math.inf
    output_bytes: int = _MAX_OUTPUT_BYTES
    """Of one request. Making and sending a reply copies them several times."""
    queued_bytes: int = _MAX_QUEUED_BYTES
    """Of the inputs that wait for one model."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        run_bytes = settings.run_budget_bytes
        return cls(settings.max_run_s, min(run_bytes // 2, _MAX_OUTPUT_BYTES), min(run_bytes, _MAX_QUEUED_BYTES))

    def reason_to_stop(self, running_s: float) -> NetkilnError | None:
        if running_s > self.seconds:
            return run_too_long(self.seconds)
        # Each model's own limit cannot see that several models together fill the memory.
        if memory_is_nearly_full():
            return OverLimit("OUT_OF_MEMORY", "The model was stopped, as the server's memory is full. Try again later.")
        return None

    def check_outputs(self, outputs: Sequence[Array], rows: int, all_rows: int) -> None:
        """Refuses a request of `all_rows` whose outputs will be too large, going by those of `rows` of them."""
        expected_bytes = sum(output.nbytes for output in outputs) * all_rows // rows
        if expected_bytes > self.output_bytes:
            raise OverLimit(
                "OUT_OF_MEMORY",
                f"The model's outputs take {expected_bytes:,} bytes, and the limit for a request is "
                f"{self.output_bytes:,}. Send less at once, or use a batch job.",
            )

    def run_within_memory(
        self, run: Callable[[Mapping[str, Array]], list[Array]], inputs: Mapping[str, Array], rows: int
    ) -> list[Array]:
        """Runs independent rows all at once or, if that takes too much memory, in pieces that are small enough."""
        try:
            outputs = run(inputs)
        except OverLimit:
            return self._run_in_pieces(run, inputs, rows)
        self.check_outputs(outputs, rows, rows)
        return outputs

    def _run_in_pieces(
        self, run: Callable[[Mapping[str, Array]], list[Array]], inputs: Mapping[str, Array], rows: int
    ) -> list[Array]:
        """A lone row is tried again too, since a failure frees the fragments that earlier runs left in memory."""
        pieces = []
        piece_rows = math.ceil(rows / 2)
        start = 0
        while start < rows:
            stop = min(start + piece_rows, rows)
            try:
                outputs = run({name: array[start:stop] for name, array in inputs.items()} if rows > 1 else inputs)
            except OverLimit:
                if piece_rows == 1:
                    raise
                piece_rows //= 2
                continue
            self.check_outputs(outputs, stop - start, rows)
            if rows == 1:
                return outputs
            if any(output.shape[:1] != (stop - start,) for output in outputs):
                raise OverLimit("OUT_OF_MEMORY", "The model ran out of memory on this input. Send fewer rows at once.")
            pieces.append([output.copy() for output in outputs])  # The originals count toward the model's limit.
            start = stop
        return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]
