"""Merges concurrent requests for one model, without a timer: whatever is waiting when the model is free runs now."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from netkiln.tensors import Array

# A batch that should take less than this runs on the event loop, where a thread's hand-over would cost more.
INLINE_S = 1e-3


class _Request(NamedTuple):
    inputs: Mapping[str, Array]
    rows: int
    answer: asyncio.Future[list[Array]]


class Batcher:
    def __init__(
        self,
        run: Callable[[Mapping[str, Array]], list[Array]],
        max_rows: int,
        observe: Callable[[int, float], None] = lambda rows, seconds: None,
    ) -> None:
        self._run, self._max_rows, self._observe = run, max_rows, observe
        self._waiting: deque[_Request] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._row_s = float("inf")

    async def predict(self, inputs: Mapping[str, Array]) -> list[Array]:
        """`inputs` are already checked. A large request goes in pieces, between which others get their turn."""
        pieces = []
        rows = len(next(iter(inputs.values())))
        for start in range(0, rows, self._max_rows):
            piece = {name: array[start : start + self._max_rows] for name, array in inputs.items()}
            request = _Request(piece, min(self._max_rows, rows - start), asyncio.get_running_loop().create_future())
            self._waiting.append(request)
            self._draining = self._draining or asyncio.create_task(self._drain())
            pieces.append(await request.answer)
        return pieces[0] if len(pieces) == 1 else [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]

    async def _drain(self) -> None:
        while self._waiting:
            if batch := self._take():
                await self._answer(batch)
            await asyncio.sleep(0)
        self._draining = None

    def _take(self) -> list[_Request]:
        batch, room = [], self._max_rows
        while self._waiting and self._waiting[0].rows <= room:
            if not (request := self._waiting.popleft()).answer.cancelled():
                batch.append(request)
                room -= request.rows
        return batch

    async def _answer(self, batch: Sequence[_Request]) -> None:
        rows = sum(request.rows for request in batch)
        try:
            short = rows * self._row_s < INLINE_S
            outputs, seconds = self._timed(batch) if short else await asyncio.to_thread(self._timed, batch)
        except Exception as error:
            for request in batch:  # Alone, only the request at fault fails.
                if len(batch) > 1:
                    await self._answer([request])
                elif not request.answer.done():
                    request.answer.set_exception(error)
            return
        self._row_s = seconds / rows
        self._observe(rows, seconds)
        start = 0
        for request in batch:
            if not request.answer.done():
                request.answer.set_result([output[start : start + request.rows] for output in outputs])
            start += request.rows

    def _timed(self, batch: Sequence[_Request]) -> tuple[list[Array], float]:
        start = time.perf_counter()
        inputs = {name: np.concatenate([request.inputs[name] for request in batch]) for name in batch[0].inputs}
        return self._run(inputs), time.perf_counter() - start
