"""Continuous batching: streams join and leave a model's one batch between steps.

Steps run on a thread, in short bursts. A stream's tokens gather here until its reader takes them, so a slow reader
holds up nobody; one that leaves a message waiting is out of the batch until it has taken that. When there are more
streams than the batch has rows, they take turns, and new ones go first.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from threading import Event
from time import monotonic
from typing import TypeVar

import numpy as np

from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.runtime.stepping import Detail, Drawn, Stream
from netkiln_core.runtime.writer import Start
from netkiln_core.system.machine import cpu_count
from netkiln_service.metrics import ModelMetrics
from netkiln_service.serving.batcher import THREADS, overloaded
from netkiln_service.work_queues import PredictionQueue

T = TypeVar("T")
# Work on a thread calls this between its steps, and stops if it raises.
Tick = Callable[[], None]

# This many tokens make a message, however recent the last one was.
MAX_UNREAD_TOKENS = 2048
# A burst lasts the shorter time if a stream is waiting to join or to leave. Prompts get the same between bursts.
SHORT_BURST_S = 0.004
LONG_BURST_S = 0.02
# A message costs as much as a hundred tokens, so after its first a stream gets one this often at most.
MESSAGE_EVERY_S = 0.03
# A prompt of more characters than this becomes tokens on a thread.
_LONG_START = 2000

# Work that runs beside the streams' batch. All models share these queues.
_THREADS_PER_QUEUE = max(2, cpu_count())  # More would only keep the event loop waiting for the GIL.
LONG_PROMPTS = PredictionQueue("long prompts", _THREADS_PER_QUEUE, max_waiting=1024)
WHOLE_TEXTS = PredictionQueue("beam searches and batches of texts", _THREADS_PER_QUEUE, max_waiting=1024)
EMBEDDINGS = PredictionQueue("embeddings", _THREADS_PER_QUEUE, max_waiting=1024)


def append_reply(whole: GenerateResponse, reply: GenerateResponse) -> None:
    """Adds a piece to the one response that a caller wants. Protobuf's merge alone would replace the text."""
    reply.text = whole.text + reply.text
    whole.MergeFrom(reply)


async def _run_stoppable(queue: PredictionQueue, work: Callable[[Tick], T], tick: Tick) -> T:
    """Runs `work` on the queue. It stops at its next tick if `tick` raises, or if this call is cancelled."""
    abandoned = Event()

    def tick_unless_abandoned() -> None:
        if abandoned.is_set():
            raise asyncio.CancelledError
        tick()

    try:
        return await queue.run(work, tick_unless_abandoned)
    finally:
        abandoned.set()


class _Reader:
    """What has been drawn for one stream, and its caller has not yet taken."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.details: list[Detail] = []
        self.error: Exception | None = None
        self.finished = False
        self.next_message_at = 0.0
        self.last_turn_at = 0.0
        self.ready = asyncio.Event()
        """Set while a message waits to be taken."""


class Generator:
    def __init__(
        self, ref: ModelRef, model: LoadedModel, max_rows: int, max_waiting: int, observer: ModelMetrics
    ) -> None:
        assert model.writer
        self.last_used = monotonic()
        self._ref = ref
        self._model = model
        self._writer = model.writer
        self._stepper = model.new_stepper()
        self._observer = observer
        self._max_rows = max_rows
        self._max_streams = max_rows + max_waiting
        self._readers: dict[Stream, _Reader] = {}
        self._running: asyncio.Task[None] | None = None
        self._streams_changed = False
        """Whether a stream has joined or left since the current burst began."""

    async def generate(self, request: GenerateRequest, memory: Array | None = None) -> AsyncGenerator[GenerateResponse]:
        """Continues the request's prompt, or writes from the `memory` that an encoder gave."""
        start = request.prompt if memory is None else memory
        if len(start) > _LONG_START:
            stream = await LONG_PROMPTS.run(self._writer.stream, start, request)
        else:
            stream = self._writer.stream(start, request)
        if request.beams > 1:
            [text] = await self.write_apart([start], request, lambda: None)
            yield GenerateResponse(model=self._ref.name, version=self._ref.version, text=text, finish_reason="STOP")
            return
        if len(self._readers) >= self._max_streams:
            raise overloaded()
        detokeniser = self._writer.detokeniser(request)
        unsent_warnings = self._model.pipeline.prompt_warnings(request.prompt)
        reader = self._readers[stream] = _Reader()
        self._wake()
        arrived = monotonic()
        started = 0.0
        try:
            finished = False
            while not finished:
                tokens, details = await self._take(reader)
                started = started or monotonic()
                text, count_before_stop = detokeniser.add(tokens, reader.finished)
                reply = GenerateResponse(model=self._ref.name, version=self._ref.version, text=text)
                if details:
                    self._describe(reply, tokens[:count_before_stop], details)
                finished = detokeniser.stopped or reader.finished
                if finished:
                    reply.finish_reason = reply.STOP if detokeniser.stopped or stream.ended else reply.LENGTH
                    self._observer.record_requests([arrived], started, monotonic())
                    self._readers.pop(stream, None)
                if finished or text or details:
                    reply.warnings.extend(unsent_warnings)
                    unsent_warnings = []
                    yield reply
        finally:
            self._readers.pop(stream, None)
            self._streams_changed = True

    async def write_apart(self, starts: Sequence[Start], request: GenerateRequest, tick: Tick) -> list[str]:
        """Writes whole texts in a batch of their own, beside the streams."""
        write = partial(self._writer.texts, self._model.new_stepper(), starts, request)
        return await _run_stoppable(WHOLE_TEXTS, write, tick)

    async def embed(self, texts: Sequence[str], tick: Tick) -> Array:
        """One embedding for each text."""

        def embed_each(tick: Tick) -> Array:
            rows = []
            for text in texts:
                tick()
                rows.append(self.embeddings([text]))
            return np.concatenate(rows)

        return await _run_stoppable(EMBEDDINGS, embed_each, tick)

    def embeddings(self, texts: Sequence[str]) -> Array:
        return self._writer.embeddings(self._stepper, texts)

    async def _take(self, reader: _Reader) -> tuple[list[int], list[Detail]]:
        """Waits until the reader has something to send."""
        was_behind = reader.ready.is_set()
        await reader.ready.wait()
        reader.ready.clear()
        if reader.error:
            raise reader.error
        tokens, details = reader.tokens, reader.details
        reader.tokens, reader.details = [], []
        if was_behind:  # The stream had left the batch, and can now join it again.
            self._wake()
        return tokens, details

    def _describe(self, reply: GenerateResponse, tokens: Sequence[int], details: Sequence[Detail]) -> None:
        def spelt(token: int) -> str:
            return self._writer.spellings[token].decode(errors="replace")

        for token, (log_probability, others, others_log_probabilities) in zip(tokens, details, strict=False):
            described = reply.tokens.add(text=spelt(token), log_probability=log_probability)
            for other, other_log_probability in zip(others, others_log_probabilities, strict=True):
                described.alternatives.add(text=spelt(other), log_probability=other_log_probability)

    def _wake(self) -> None:
        self._streams_changed = True
        if not self._running:
            self._running = asyncio.create_task(self._run())

    def _next_batch(self) -> list[Stream]:
        """The streams whose readers are keeping up. If they are too many, those that have waited longest for a turn.

        A client's own buffers hide for a long time that it has stopped reading, so no stream may keep its row.
        """
        readers = self._readers
        batch = [stream for stream, reader in readers.items() if not reader.ready.is_set()]
        if len(batch) > self._max_rows:
            batch.sort(key=lambda stream: (readers[stream].last_turn_at, stream.position))
            del batch[self._max_rows :]
        now = monotonic()
        for stream in batch:
            readers[stream].last_turn_at = now
        return batch

    async def _run(self) -> None:
        while batch := self._next_batch():
            self._streams_changed = False
            self.last_used = monotonic()
            try:
                drawn = await asyncio.get_running_loop().run_in_executor(THREADS, self._advance, batch)
            except Exception as error:
                self._fail(batch, error)
                continue
            self._hand_out(drawn)
            await asyncio.sleep(0)  # Readers take their tokens, and those that have stopped leave.
        self._running = None

    def _fail(self, batch: list[Stream], error: Exception) -> None:
        for stream in batch:
            if reader := self._readers.pop(stream, None):
                reader.error = error
                reader.ready.set()

    def _advance(self, batch: list[Stream]) -> list[Drawn]:
        """Reads on in any prompts, and then draws one burst of tokens for the streams that have read theirs."""
        self._stepper.read_prompts([stream for stream in batch if len(stream.unread)], monotonic() + SHORT_BURST_S)
        ready = [stream for stream in batch if not len(stream.unread)]
        if not ready:
            return []
        new_streams = sum(stream.position == 0 for stream in ready)
        someone_waits = new_streams > 0 or len(ready) < len(batch)
        start = monotonic()

        def goes_on(some_finished: bool) -> bool:
            if new_streams == len(ready):  # The first tokens should not wait for more.
                return False
            is_short = someone_waits or some_finished or self._streams_changed
            return monotonic() - start < (SHORT_BURST_S if is_short else LONG_BURST_S)

        drawn = self._stepper.burst(ready, goes_on)
        steps = max(len(tokens) or 1 for _, tokens, _ in drawn)
        self._observer.record_run(len(ready), (monotonic() - start) / steps)
        return drawn

    def _hand_out(self, drawn: list[Drawn]) -> None:
        now = monotonic()
        for stream, tokens, details in drawn:
            if not (reader := self._readers.get(stream)):
                continue
            reader.tokens += tokens
            reader.details += details
            if stream.position >= stream.max_tokens:
                reader.finished = True
                del self._readers[stream]
            if reader.finished or now >= reader.next_message_at or len(reader.tokens) >= MAX_UNREAD_TOKENS:
                reader.next_message_at = now + MESSAGE_EVERY_S
                reader.ready.set()
