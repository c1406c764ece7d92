"""Dynamic batching of concurrent requests for one model.

There is no timer: whatever is waiting when the model becomes free runs as the next batch. A batch that runs on a
thread is watched, and is stopped when it passes a limit or when all of its callers have gone.
"""

import asyncio
import math
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from netkiln.errors import OverLimit
from netkiln.protocol.tensors import Array
from netkiln_core.runtime.stopping import Stopper
from netkiln_service.metrics import ModelMetrics
from netkiln_service.serving.callers import Caller, deadline_exceeded
from netkiln_service.serving.run_limits import RunLimits

# A batch that should take less than this runs on the event loop, where handing it to a thread would cost more.
INLINE_S = 1.5e-3
# How often a batch that runs on a thread is checked for a reason to stop it.
WATCH_EVERY_S = 0.025
# Models have a pool of their own, and database calls use asyncio's, so that neither can starve the other of threads.
THREADS = ThreadPoolExecutor(max(32, os.cpu_count() or 1), "model")

# Runs the model, given a batch's inputs and whether embeddings are wanted.
Run = Callable[[Mapping[str, Array], bool], list[Array]]
# Turns the model's outputs for one request into that request's reply.
Encode = Callable[[Sequence[Array]], Any]


class Lane:
    """A class of requests that may share a batch, because their inputs differ only in the number of rows."""

    def __init__(
        self, inputs: Mapping[str, Array], merges: bool, cost_varies: bool = False, embeds: bool = False
    ) -> None:
        """`inputs` are those of any one request in the lane."""
        self.merges = merges
        """If not, each request runs alone."""
        self.cost_varies = cost_varies
        """Whether the model's time depends on the inputs' values, so that one run does not predict the next."""
        self.embeds = embeds
        """Whether the requests ask for embeddings."""
        self.seconds_per_row = math.inf
        """From the last run. While it is unknown, batches run on a thread."""
        self._layout = []
        for name, array in inputs.items():
            batch_shape = (-1, *array.shape[1:]) if merges else array.shape
            self._layout.append((name, array.dtype, batch_shape))

    def join(self, requests: Sequence[Sequence[Any]]) -> dict[str, Array]:
        """Concatenates requests' inputs. Each request has one contiguous array, or its raw bytes, for each input."""
        inputs = {}
        for index, (name, dtype, shape) in enumerate(self._layout):
            parts = [request[index] for request in requests]
            if dtype.hasobject:  # Strings, which have no raw bytes to join.
                inputs[name] = np.concatenate(parts) if self.merges else parts[0]
            else:
                data = b"".join(parts) if len(parts) > 1 else parts[0]
                inputs[name] = np.frombuffer(data, dtype).reshape(shape)
        return inputs


class RequestPlan(NamedTuple):
    """How to batch and answer a request. Requests with the same input shapes and wanted outputs share one plan."""

    lane: Lane
    rows: int
    size_bytes: int
    encode: Encode


# The plan, the inputs, the caller, and optionally an encoder to use in place of the plan's.
Request = tuple[RequestPlan, Sequence[Any], Caller, Encode | None]


@dataclass(slots=True)
class _QueuedRequest:
    plan: RequestPlan
    inputs: Sequence[Any]
    caller: Caller
    encode: Encode
    arrival_time: float


_Batch = list[_QueuedRequest]


class Batcher:
    def __init__(
        self,
        run: Run,
        max_rows: int,
        max_requests: int,
        observer: ModelMetrics,
        limits: RunLimits | None = None,
    ) -> None:
        """`max_requests` limits the queue."""
        self.max_rows = max_rows
        self.limits = limits or RunLimits()
        self.last_used = monotonic()
        self._run = run
        self._max_requests = max_requests
        self._max_queued_bytes = self.limits.queued_bytes
        self._observer = observer
        self._queue: deque[_QueuedRequest] = deque()
        self._queued_bytes = 0
        self._retries: deque[_Batch] = deque()  # The halves of batches that failed.
        self._busy = False  # Whether `_drain` is scheduled, or a batch is running.

    def submit(self, request: Request) -> None:
        """Queues a request whose names, types and shapes have been checked, and that has `max_rows` rows at most."""
        if len(self._queue) >= self._max_requests or self._queued_bytes > self._max_queued_bytes:
            raise overloaded()
        plan, inputs, caller, encode = request
        self._queue.append(_QueuedRequest(plan, inputs, caller, encode or plan.encode, monotonic()))
        self._queued_bytes += plan.size_bytes
        if not self._busy:
            self._busy = True
            # Deferred, so that all the requests which this iteration of the event loop reads can join the batch.
            asyncio.get_running_loop().call_soon(self._drain)

    def _drain(self) -> None:
        """Runs batches until the queue is empty."""
        self.last_used = started = monotonic()
        while self._retries or self._queue:
            if monotonic() - started > INLINE_S:  # Yields, so that replies are sent and other models get a turn.
                asyncio.get_running_loop().call_soon(self._drain)
                return
            batch = self._take_retry(started) if self._retries else self._take_batch(started)
            if not batch:  # Its requests had all expired.
                continue
            lane = batch[0].plan.lane
            rows = sum([request.plan.rows for request in batch])
            if rows * lane.seconds_per_row > INLINE_S:
                self._run_on_thread(lane, batch, rows)
                return
            outputs, seconds = self._run_batch(self._run, lane, batch, rows)
            self._deliver(lane, batch, rows, outputs, seconds)
        self._busy = False

    def _run_on_thread(self, lane: Lane, batch: _Batch, rows: int) -> None:
        loop = asyncio.get_running_loop()
        stopper = Stopper()

        def run(inputs: Mapping[str, Array], embeds: bool) -> list[Array]:
            with stopper:
                return self.limits.run_within_memory(lambda piece: self._run(piece, embeds), inputs, rows)

        def on_done(future: asyncio.Future[Any]) -> None:
            self._next_watch.cancel()
            outputs, seconds = future.result()
            self._deliver(lane, batch, rows, outputs, seconds)
            self._drain()

        self._next_watch = loop.call_later(WATCH_EVERY_S, self._watch, batch, stopper, monotonic())
        loop.run_in_executor(THREADS, self._run_batch, run, lane, batch, rows).add_done_callback(on_done)

    def _watch(self, batch: _Batch, stopper: Stopper, started: float) -> None:
        """Stops the batch that is running on a thread if there is a reason to, and otherwise looks again later."""
        now = monotonic()
        all_have_gone = all(request.caller.deadline < now for request in batch)
        if error := (deadline_exceeded() if all_have_gone else self.limits.reason_to_stop(now - started)):
            stopper.stop(error)
        if not stopper.error:
            loop = asyncio.get_running_loop()
            self._next_watch = loop.call_later(WATCH_EVERY_S, self._watch, batch, stopper, started)
        elif len(batch) == 1:  # It need not wait for the operator that is running, which cannot be stopped.
            batch[0].caller.fail(stopper.error)

    def _take_retry(self, now: float) -> _Batch:
        batch = []
        for request in self._retries.popleft():
            if request.caller.deadline < now:
                request.caller.fail(deadline_exceeded())
            else:
                batch.append(request)
        return batch

    def _take_batch(self, now: float) -> _Batch:
        """Takes the oldest request, and later ones of its lane while they fit. Expired requests fail on the way."""
        batch: _Batch = []
        skipped: list[_QueuedRequest] = []
        queue = self._queue
        lane = queue[0].plan.lane
        free_rows = self.max_rows if lane.merges else 1
        # The limit on skipped requests bounds the search when many of other lanes are waiting.
        while queue and free_rows and len(skipped) < self.max_rows:
            request = queue.popleft()
            plan = request.plan
            if request.caller.deadline < now:
                request.caller.fail(deadline_exceeded())
            elif plan.lane is lane and plan.rows <= free_rows:
                batch.append(request)
                free_rows -= plan.rows
            else:
                skipped.append(request)
                continue
            self._queued_bytes -= plan.size_bytes
        queue.extendleft(reversed(skipped))
        return batch

    @staticmethod
    def _run_batch(run: Run, lane: Lane, batch: _Batch, rows: int) -> tuple[list[Array] | Exception, float]:
        """The model's outputs or its error, and the seconds that it took. This may run on a thread."""
        start = monotonic()
        try:
            outputs = run(lane.join([request.inputs for request in batch]), lane.embeds)
            if len(batch) > 1 and any(output.shape[:1] != (rows,) for output in outputs):
                raise ValueError("The outputs cannot be told apart by row.")
        except Exception as error:
            return error, 0
        return outputs, monotonic() - start

    def _deliver(self, lane: Lane, batch: _Batch, rows: int, outputs: list[Array] | Exception, seconds: float) -> None:
        """Answers each request with its own rows of the outputs."""
        if isinstance(outputs, Exception):
            self._retry_or_fail(batch, outputs)
            return
        lane.seconds_per_row = math.inf if lane.cost_varies else seconds / rows
        self._observer.record_run(rows, seconds)
        now = monotonic()
        self._observer.record_requests([request.arrival_time for request in batch], now - seconds, now)
        is_alone = len(batch) == 1
        start = 0
        for request in batch:
            stop = start + request.plan.rows
            try:
                own_outputs = outputs if is_alone else [output[start:stop] for output in outputs]
                request.caller.succeed(request.encode(own_outputs))
            except Exception as error:
                request.caller.fail(error)
            start = stop

    def _retry_or_fail(self, batch: _Batch, error: Exception) -> None:
        """Retries a failed batch in halves, so that in the end only the request at fault fails."""
        if len(batch) == 1:
            batch[0].caller.fail(error)
            return
        half = len(batch) // 2
        self._retries.appendleft(batch[half:])
        self._retries.appendleft(batch[:half])


def overloaded() -> OverLimit:
    return OverLimit("OVERLOADED", "Too many requests are waiting for this model. Try again shortly.")
