"""Merges concurrent requests for one model, without a timer: whatever is waiting when the model is free runs now."""

import asyncio
import math
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from netkiln.errors import OverLimit
from netkiln.protocol.tensors import Array
from netkiln_service.metrics import Observer
from netkiln_service.serving.callers import Caller, deadline_exceeded

# A batch that should take less than this runs on the event loop, where handing it to a thread would cost more.
INLINE_S = 1.5e-3
MAX_QUEUED_BYTES = 1 << 30
# Apart from asyncio's own threads, so that neither slow models nor a slow database can take all of the other's.
THREADS = ThreadPoolExecutor(max(32, os.cpu_count() or 1), "model")

Encode = Callable[[Sequence[Array]], Any]


class Lane:
    """Requests whose inputs are alike but for their rows, and which may therefore share a batch."""

    def __init__(
        self, inputs: Mapping[str, Array], merges: bool, cost_varies: bool = False, embeds: bool = False
    ) -> None:
        self.merges, self.cost_varies, self.embeds = merges, cost_varies, embeds
        self.row_s = math.inf
        self._layout = [(name, a.dtype, (-1, *a.shape[1:]) if merges else a.shape) for name, a in inputs.items()]

    def join(self, requests: Sequence[Sequence[Any]]) -> dict[str, Array]:
        """Each request has one contiguous array, or its raw bytes, for each input."""
        inputs = {}
        for index, (name, dtype, shape) in enumerate(self._layout):
            parts = [request[index] for request in requests]
            if dtype.hasobject:
                inputs[name] = np.concatenate(parts) if self.merges else parts[0]
            else:
                inputs[name] = np.frombuffer(b"".join(parts) if len(parts) > 1 else parts[0], dtype).reshape(shape)
        return inputs


class Plan(NamedTuple):
    """All that requests of one form have in common."""

    lane: Lane
    rows: int
    size_bytes: int
    encode: Encode


# The plan, the inputs, the caller, and an encoding step of the request's own, if it has one.
Request = tuple[Plan, Sequence[Any], Caller, Encode | None]
_Waiting = tuple[Plan, Sequence[Any], Caller, Encode | None, float]  # With when it came.


class Batcher:
    def __init__(
        self,
        run: Callable[[Mapping[str, Array], bool], list[Array]],
        max_rows: int,
        max_requests: int,
        observer: Observer,
    ) -> None:
        self.max_rows = max_rows
        self.last_used = monotonic()
        self._run, self._max_requests, self._observer = run, max_requests, observer
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0
        self._retries: deque[list[_Waiting]] = deque()
        self._busy = False

    def submit(self, request: Request) -> None:
        """The request's form is already checked, and it has `max_rows` at most."""
        if len(self._waiting) >= self._max_requests or self._waiting_bytes > MAX_QUEUED_BYTES:
            raise overloaded()
        self._waiting.append((*request, monotonic()))
        self._waiting_bytes += request[0].size_bytes
        if not self._busy:  # Not now: all that this turn of the loop reads should join the batch.
            self._busy = True
            asyncio.get_running_loop().call_soon(self._drain)

    def _drain(self) -> None:
        self.last_used = now = monotonic()
        while self._retries or self._waiting:
            if monotonic() - now > INLINE_S:  # Lets replies leave, and other models have a turn.
                asyncio.get_running_loop().call_soon(self._drain)
                return
            if not (batch := self._retries.popleft() if self._retries else self._take(now)):
                continue
            rows = sum([request[0].rows for request in batch])
            if rows * batch[0][0].lane.row_s > INLINE_S:
                self._run_on_thread(batch, rows)
                return
            self._deliver(batch, rows, *self._timed(batch, rows))
        self._busy = False

    def _run_on_thread(self, batch: list[_Waiting], rows: int) -> None:
        def carry_on(done: asyncio.Future[Any]) -> None:
            self._deliver(batch, rows, *done.result())
            self._drain()

        asyncio.get_running_loop().run_in_executor(THREADS, self._timed, batch, rows).add_done_callback(carry_on)

    def _take(self, now: float) -> list[_Waiting]:
        """The oldest request, and those that can join it."""
        batch: list[_Waiting] = []
        passed: list[_Waiting] = []
        waiting = self._waiting
        lane = waiting[0][0].lane
        room = self.max_rows if lane.merges else 1
        while waiting and room and len(passed) < self.max_rows:
            plan, _, caller, _, _ = request = waiting.popleft()
            if caller.deadline < now:
                caller.fail(deadline_exceeded())
            elif plan.lane is lane and plan.rows <= room:
                batch.append(request)
                room -= plan.rows
            else:
                passed.append(request)
                continue
            self._waiting_bytes -= plan.size_bytes
        waiting.extendleft(reversed(passed))
        return batch

    def _timed(self, batch: list[_Waiting], rows: int) -> tuple[list[Array] | Exception, float]:
        start = monotonic()
        try:
            lane = batch[0][0].lane
            outputs = self._run(lane.join([request[1] for request in batch]), lane.embeds)
            if len(batch) > 1 and any(output.shape[:1] != (rows,) for output in outputs):
                raise ValueError("The outputs cannot be told apart by row.")
        except Exception as error:
            return error, 0
        return outputs, monotonic() - start

    def _deliver(self, batch: list[_Waiting], rows: int, outputs: list[Array] | Exception, seconds: float) -> None:
        if isinstance(outputs, Exception):
            if half := len(batch) // 2:  # Halving ends with the request at fault alone, and only that one fails.
                self._retries.extendleft([batch[half:], batch[:half]])
            else:
                batch[0][2].fail(outputs)
            return
        batch[0][0].lane.row_s = math.inf if batch[0][0].lane.cost_varies else seconds / rows
        self._observer.ran(rows, seconds)
        self._observer.answered([request[4] for request in batch], (now := monotonic()) - seconds, now)
        start, alone = 0, len(batch) == 1
        for plan, _, caller, encode, _ in batch:
            stop = start + plan.rows
            try:
                caller.succeed((encode or plan.encode)(outputs if alone else [each[start:stop] for each in outputs]))
            except Exception as error:
                caller.fail(error)
            start = stop


def overloaded() -> OverLimit:
    return OverLimit("OVERLOADED", "Too many requests are waiting for this model. Try again shortly.")
