"""Continuous batching: streams join and leave a model's one batch between steps.

Steps run on a thread, in short bursts. A stream's tokens gather here until its reader takes them, so a slow reader
holds up nobody; one that falls far behind leaves the batch until it has caught up.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from time import monotonic

from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_core.runtime.stepping import Detail, Drawn, Stepper, Stream
from netkiln_core.runtime.writer import Writer
from netkiln_service.metrics import Observer
from netkiln_service.serving.batcher import THREADS, overloaded

MAX_UNREAD_TOKENS = 2048
# A burst lasts the shorter time if a stream is waiting to join or to leave. Prompts get the same between bursts.
SHORT_BURST_S, LONG_BURST_S = 0.004, 0.02
# A message costs as much as a hundred tokens, so after its first a stream gets one this often at most.
MESSAGE_EVERY_S = 0.03


def append_reply(whole: GenerateResponse, reply: GenerateResponse) -> None:
    """For a caller that wants one response. Merging alone would replace the text."""
    reply.text = whole.text + reply.text
    whole.MergeFrom(reply)


class _Reader:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.details: list[Detail] = []
        self.error: Exception | None = None
        self.finished = False
        self.due = 0.0
        self.ready = asyncio.Event()


class Generator:
    def __init__(
        self,
        ref: ModelRef,
        stepper: Stepper,
        writer: Writer,
        max_rows: int,
        max_waiting: int,
        observer: Observer,
    ) -> None:
        self.last_used = monotonic()
        self._ref, self._stepper, self._writer, self._observer = ref, stepper, writer, observer
        self._spellings, self._max_rows, self._max_streams = writer.spellings, max_rows, max_rows + max_waiting
        self._readers: dict[Stream, _Reader] = {}
        self._running: asyncio.Task[None] | None = None
        self._changed = False

    async def generate(self, request: GenerateRequest, memory: Array | None = None) -> AsyncGenerator[GenerateResponse]:
        start, make, reader = request.prompt if memory is None else memory, self._writer.stream, _Reader()
        stream = await asyncio.to_thread(make, start, request) if len(start) > 2000 else make(start, request)
        if request.beams > 1:
            [text] = await self.apart([start], request, lambda: None)
            yield GenerateResponse(model=self._ref.name, version=self._ref.version, text=text, finish_reason="STOP")
            return
        if len(self._readers) >= self._max_streams:
            raise overloaded()
        continuation = self._writer.continuation(request)
        warnings = self._writer.prompt_warnings(request.prompt)
        self._readers[stream] = reader
        self._wake()
        arrived, started = monotonic(), 0.0
        try:
            finished = False
            while not finished:
                await reader.ready.wait()
                reader.ready.clear()
                started = started or monotonic()
                if reader.error:
                    raise reader.error
                tokens, details, reader.tokens, reader.details = reader.tokens, reader.details, [], []
                if len(tokens) >= MAX_UNREAD_TOKENS:
                    self._wake()
                text, count = continuation.add(tokens, reader.finished)
                reply = GenerateResponse(model=self._ref.name, version=self._ref.version, text=text)
                for token, detail in zip(tokens[:count], details, strict=False) if details else ():
                    self._describe(reply, token, detail)
                if finished := continuation.stopped or reader.finished:
                    reply.finish_reason = reply.STOP if continuation.stopped or stream.ended else reply.LENGTH
                    self._observer.answered([arrived], started, monotonic())
                    self._readers.pop(stream, None)
                if finished or text or details:
                    reply.warnings.extend(warnings)
                    warnings = []
                    yield reply
        finally:
            self._readers.pop(stream, None)
            self._changed = True

    async def apart(
        self, starts: Sequence[str | Array], request: GenerateRequest, tick: Callable[[], None]
    ) -> list[str]:
        """In a batch of their own."""
        return await asyncio.to_thread(
            self._writer.texts, self._writer.stepper(self._stepper.session), starts, request, tick
        )

    def embeddings(self, texts: Sequence[str]) -> Array:
        return self._writer.embeddings(self._stepper, texts)

    def _describe(self, reply: GenerateResponse, token: int, detail: Detail) -> None:
        described = reply.tokens.add(text=self._spellings[token].decode(errors="replace"), log_probability=detail[0])
        for other, belief in zip(*detail[1:], strict=True):
            described.alternatives.add(text=self._spellings[other].decode(errors="replace"), log_probability=belief)

    def _wake(self) -> None:
        self._changed = True
        self._running = self._running or asyncio.create_task(self._run())

    async def _run(self) -> None:
        readers = self._readers
        while live := [one for one, reader in readers.items() if len(reader.tokens) < MAX_UNREAD_TOKENS][
            : self._max_rows
        ]:
            self._changed, self.last_used = False, monotonic()
            try:
                drawn = await asyncio.get_running_loop().run_in_executor(THREADS, self._advance, live)
            except Exception as error:
                for reader in filter(None, [readers.pop(stream, None) for stream in live]):
                    reader.error = error
                    reader.ready.set()
                continue
            self._hand_out(drawn)
            await asyncio.sleep(0)  # Readers take their tokens, and those that have stopped leave.
        self._running = None

    def _advance(self, live: list[Stream]) -> list[Drawn]:
        self._stepper.read_prompts([stream for stream in live if len(stream.unread)], monotonic() + SHORT_BURST_S)
        if not (ready := [stream for stream in live if not len(stream.unread)]):
            return []
        start, reading = monotonic(), len(ready) < len(live)
        all_new = not any(stream.position for stream in ready)  # Then the first tokens should not wait for more.
        hurry = reading or not all(stream.position for stream in ready)

        def goes_on(some_finished: bool) -> bool:
            return not all_new and monotonic() - start < (
                SHORT_BURST_S if hurry or some_finished or self._changed else LONG_BURST_S
            )

        drawn = self._stepper.burst(ready, goes_on)
        steps = max(len(tokens) or 1 for _, tokens, _ in drawn)
        self._observer.ran(len(ready), (monotonic() - start) / steps)
        return drawn

    def _hand_out(self, drawn: list[Drawn]) -> None:
        now = monotonic()
        for stream, tokens, details in drawn:
            if reader := self._readers.get(stream):
                reader.tokens += tokens
                reader.details += details
                if stream.position >= stream.max_tokens:
                    reader.finished = True
                    del self._readers[stream]
                if reader.finished or now >= reader.due or len(reader.tokens) >= MAX_UNREAD_TOKENS:
                    reader.due = now + MESSAGE_EVERY_S
                    reader.ready.set()
