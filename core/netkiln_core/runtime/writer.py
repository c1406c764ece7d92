"""From requests for text to streams of a recurrent network, and from their tokens back to text."""

import math
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Vocabulary
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.runtime.beams import beam_search
from netkiln_core.runtime.detokeniser import Detokeniser
from netkiln_core.runtime.sampling import Sampling
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.stepping import Stepper, Stream, step_example
from netkiln_core.runtime.vocabulary import Tokens

MAX_TOKENS = 100_000
MAX_PROMPT_CHARACTERS = 1_000_000
MAX_BEAMS = 16
MAX_ALTERNATIVES = 20
MAX_STOPS = 16
MAX_STOP_CHARACTERS = 200
# Taking finished streams out of a batch copies its state, so only a large batch does it, and only every few steps.
_LARGE_BATCH = 16
_STEPS_BETWEEN_REGROUPING = 4

# A prompt to continue, or the memory that an encoder made of an input.
Start = str | Array


class StreamSettings(NamedTuple):
    sampling: Sampling
    max_tokens: int
    alternatives: int | None
    """None if not even the drawn tokens' log-probabilities are wanted."""


class Writer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        state_shape: Sequence[int],
        *,
        default_max_tokens: int,
        default_temperature: float,
        has_encoder: bool = False,
        embedding_slot: int = -1,
    ) -> None:
        """Without an encoder, the version's graph continues a prompt, and `embedding_slot` is the part of its state
        that stands for the prompt. With one, that graph is the encoder, and a decoder writes from what it gives.
        """
        self.has_encoder = has_encoder
        self._vocabulary = vocabulary
        self._state_shape = state_shape
        self._default_max_tokens = default_max_tokens
        self._default_temperature = default_temperature
        self._embedding_slot = embedding_slot

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self._vocabulary)

    @cached_property
    def _end_token(self) -> int:
        """A decoder has one token more than its vocabulary, which starts and ends each text. Others have none."""
        return len(self._tokens) if self.has_encoder else 0

    @cached_property
    def spellings(self) -> list[bytes]:
        """Each token in UTF-8, the end token included."""
        return [*self._tokens.spellings, b""]

    def preload(self) -> None:
        """Loads the vocabulary, so that the first request does not wait for that."""
        _ = self.spellings

    def step_example(self, streams: int) -> dict[str, Array]:
        """Made-up inputs for one step."""
        return step_example(self._state_shape, streams, self.has_encoder)

    def stepper(self, session: Session) -> Stepper:
        return Stepper(session, self._state_shape, self._end_token)

    def settings(self, request: GenerateRequest) -> StreamSettings:
        """With defaults for what the request leaves out. It refuses a value that is out of range."""
        max_tokens = request.max_tokens if request.HasField("max_tokens") else self._default_max_tokens
        temperature = request.temperature if request.HasField("temperature") else self._default_temperature
        top_p = request.top_p if request.HasField("top_p") else 1
        wants_details = bool(request.log_probabilities or request.alternatives)
        if not 1 <= max_tokens <= MAX_TOKENS:
            raise _bad_sampling(f"max_tokens must be from 1 to {MAX_TOKENS:,}")
        if not 0 <= temperature < math.inf:
            raise _bad_sampling("temperature must be 0 or more")
        if request.top_k < 0:
            raise _bad_sampling("top_k must be 0 or more")
        if not 0 < top_p <= 1:
            raise _bad_sampling("top_p must be above 0 and at most 1")
        if not 0 <= request.beams <= MAX_BEAMS:
            raise _bad_sampling(f"beams must be from 1 to {MAX_BEAMS}")
        if request.beams > 1 and (not self.has_encoder or temperature or wants_details):
            raise _bad_sampling(
                "beams are for a model with an encoder and a decoder, at temperature 0 and without log-probabilities"
            )
        if not 0 <= request.alternatives <= MAX_ALTERNATIVES:
            raise _bad_sampling(f"alternatives must be from 0 to {MAX_ALTERNATIVES}")
        if len(request.stop) > MAX_STOPS or not all(0 < len(stop) <= MAX_STOP_CHARACTERS for stop in request.stop):
            raise _bad_sampling(f"stop takes up to {MAX_STOPS} strings of 1 to {MAX_STOP_CHARACTERS} characters")
        seed = request.seed if request.HasField("seed") else secrets.randbits(64)
        sampling = Sampling(temperature, request.top_k, top_p, seed)
        return StreamSettings(sampling, max_tokens, request.alternatives if wants_details else None)

    def stream(self, start: Start, request: GenerateRequest) -> Stream:
        settings = self.settings(request)
        if isinstance(start, str):
            return Stream(self._prompt_tokens(start), *settings)
        return Stream(np.array([self._end_token]), *settings, start)

    def detokeniser(self, request: GenerateRequest) -> Detokeniser:
        return Detokeniser(self.spellings, request.stop[:], spaced=self.has_encoder)

    def _prompt_tokens(self, prompt: str) -> Array:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise OverLimit("PROMPT_TOO_LONG", f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters at most.")
        tokens = self._tokens.encode(prompt.replace("\r\n", "\n"))  # As in training.
        return tokens if len(tokens) else np.array([self._vocabulary.start])

    def embeddings(self, stepper: Stepper, texts: Sequence[str]) -> Array:
        """The top layer's output after each text."""
        return np.stack([stepper.embedding(self._prompt_tokens(text), self._embedding_slot) for text in texts])

    def texts(
        self, stepper: Stepper, starts: Sequence[Start], request: GenerateRequest, tick: Callable[[], None]
    ) -> list[str]:
        """Writes them all at once, for a caller that has the stepper to itself. `tick` is called as it goes."""
        streams = [self.stream(start, request) for start in starts]
        if request.beams > 1:
            best = beam_search(stepper, streams, request.beams, tick)
            return [self.detokeniser(request).add(tokens, True)[0] for tokens in best]

        detokenisers = {stream: self.detokeniser(request) for stream in streams}
        texts = dict.fromkeys(streams, "")
        stepper.read_prompts(streams, math.inf)
        steps_with_finished = count(1)
        live = streams

        def goes_on(some_finished: bool) -> bool:
            if not some_finished or len(live) <= _LARGE_BATCH:
                return True
            return next(steps_with_finished) % _STEPS_BETWEEN_REGROUPING != 0

        while live:
            tick()
            for stream, tokens, _ in stepper.burst(live, goes_on):
                text, _ = detokenisers[stream].add(tokens, stream.position >= stream.max_tokens)
                texts[stream] += text
            live = [one for one in live if one.position < one.max_tokens and not detokenisers[one].stopped]
        return list(texts.values())


def _bad_sampling(rule: str) -> InvalidInput:
    return InvalidInput("BAD_SAMPLING", f"{rule}.")
