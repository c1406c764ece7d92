"""Continuous batching: streams join and leave a model's one batch between steps.

Steps run on a thread, in short bursts. A stream's tokens gather here until its reader takes them, so a slow reader
holds up nobody; one that falls far behind leaves the batch until it has caught up.
"""

import asyncio
import math
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from time import monotonic

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.inference.continuation import Continuation
from netkiln.inference.sampling import Sampling
from netkiln.inference.stepping import Detail, Drawn, Stepper, Stream
from netkiln.inference.vocabulary import Tokens
from netkiln.names import ModelRef
from netkiln.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_service.serving.batcher import THREADS, overloaded

DEFAULT_TOKENS, MAX_TOKENS = 200, 100_000
DEFAULT_TEMPERATURE = 0.8
MAX_PROMPT_CHARACTERS = 1_000_000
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
        tokens: Tokens,
        max_rows: int,
        max_waiting: int,
        observe: Callable[..., None],
    ) -> None:
        self.last_used = monotonic()
        self._ref, self._stepper, self._tokens, self._observe = ref, stepper, tokens, observe
        self._spellings, self._max_rows, self._max_streams = tokens.spellings, max_rows, max_rows + max_waiting
        self._readers: dict[Stream, _Reader] = {}
        self._running: asyncio.Task[None] | None = None
        self._changed = False

    async def generate(self, request: GenerateRequest) -> AsyncGenerator[GenerateResponse]:
        stream, reader = await self._stream(request), _Reader()
        if len(self._readers) >= self._max_streams:
            raise overloaded()
        continuation = Continuation(self._spellings, request.stop[:])
        self._readers[stream] = reader
        self._wake()
        try:
            finished = False
            while not finished:
                await reader.ready.wait()
                reader.ready.clear()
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
                    reply.finish_reason = reply.STOP if continuation.stopped else reply.LENGTH
                    self._readers.pop(stream, None)
                if finished or text or details:
                    yield reply
        finally:
            self._readers.pop(stream, None)
            self._changed = True

    async def _stream(self, request: GenerateRequest) -> Stream:
        max_tokens = request.max_tokens if request.HasField("max_tokens") else DEFAULT_TOKENS
        temperature = request.temperature if request.HasField("temperature") else DEFAULT_TEMPERATURE
        top_p, prompt = request.top_p if request.HasField("top_p") else 1, request.prompt
        rules = {
            f"max_tokens must be from 1 to {MAX_TOKENS:,}": 1 <= max_tokens <= MAX_TOKENS,
            "temperature must be 0 or more": 0 <= temperature < math.inf,
            "top_k must be 0 or more": request.top_k >= 0,
            "top_p must be above 0 and at most 1": 0 < top_p <= 1,
            "alternatives must be from 0 to 20": 0 <= request.alternatives <= 20,
            "stop takes up to 16 strings of 1 to 200 characters": len(request.stop) <= 16
            and all(0 < len(one) <= 200 for one in request.stop),
        }
        for rule in [rule for rule, kept in rules.items() if not kept]:
            raise InvalidInput("BAD_SAMPLING", f"{rule}.")
        tokens = await asyncio.to_thread(self._read, prompt) if len(prompt) > 2000 else self._read(prompt)
        sampling = Sampling(
            temperature, request.top_k, top_p, request.seed if request.HasField("seed") else secrets.randbits(64)
        )
        alternatives = request.alternatives if request.log_probabilities or request.alternatives else None
        return Stream(tokens, sampling, max_tokens, alternatives)

    def _read(self, prompt: str) -> Array:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise OverLimit("PROMPT_TOO_LONG", f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters at most.")
        tokens = self._tokens.encode(prompt.replace("\r\n", "\n"))  # As in training.
        return tokens if len(tokens) else np.array([self._tokens.vocabulary.start])

    def embeddings(self, texts: Sequence[str], slot: int) -> Array:
        return np.stack([self._stepper.embedding(self._read(text), slot) for text in texts])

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
        steps = max(len(tokens) for _, tokens, _ in drawn)
        self._observe(
            sum(stream.position >= stream.max_tokens for stream in ready), len(ready), (monotonic() - start) / steps
        )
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
