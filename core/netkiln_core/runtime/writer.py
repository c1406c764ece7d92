"""From requests for text to a language model's streams."""

import math
import secrets
from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from netkiln.errors import OverLimit, enforce, listing
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.runtime.beams import beam_search
from netkiln_core.runtime.continuation import Continuation
from netkiln_core.runtime.sampling import Sampling
from netkiln_core.runtime.sessions import Session
from netkiln_core.runtime.stepping import Stepper, Stream
from netkiln_core.runtime.vocabulary import Tokens

DEFAULT_TOKENS, MAX_TOKENS = 200, 100_000
DEFAULT_TEMPERATURE = 0.8
MAX_PROMPT_CHARACTERS = 1_000_000


def settings_of(request: GenerateRequest, manifest: Manifest) -> tuple[Sampling, int, int | None]:
    """Checked, and as a Stream takes them."""
    max_tokens = request.max_tokens if request.HasField("max_tokens") else manifest.max_tokens or DEFAULT_TOKENS
    temperature = (
        request.temperature if request.HasField("temperature") else DEFAULT_TEMPERATURE * (manifest.task == "generate")
    )
    top_p = request.top_p if request.HasField("top_p") else 1
    rules = {
        f"max_tokens must be from 1 to {MAX_TOKENS:,}": 1 <= max_tokens <= MAX_TOKENS,
        "temperature must be 0 or more": 0 <= temperature < math.inf,
        "top_k must be 0 or more": request.top_k >= 0,
        "top_p must be above 0 and at most 1": 0 < top_p <= 1,
        "beams must be from 1 to 16": 0 <= request.beams <= 16,
        "beams are for transduce, at temperature 0 and without log-probabilities": request.beams < 2
        or (manifest.task == "transduce" and not (temperature or request.log_probabilities or request.alternatives)),
        "alternatives must be from 0 to 20": 0 <= request.alternatives <= 20,
        "stop takes up to 16 strings of 1 to 200 characters": len(request.stop) <= 16
        and all(0 < len(one) <= 200 for one in request.stop),
    }
    enforce("BAD_SAMPLING", rules)
    seed = request.seed if request.HasField("seed") else secrets.randbits(64)
    alternatives = request.alternatives if request.log_probabilities or request.alternatives else None
    return Sampling(temperature, request.top_k, top_p, seed), max_tokens, alternatives


class Writer:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self.attends = manifest, manifest.task == "transduce"
        self._tokens = Tokens(manifest.target_vocabulary if self.attends else manifest.vocabulary)
        self.spellings, self._end = [*self._tokens.spellings, b""], len(self._tokens) * self.attends
        known = manifest.vocabulary.characters  # Subwords can spell anything.
        self._characters = {*known, "\r"} if known else set()
        self._top_slot = -2 if manifest.spec.network.HasField("lstm") else -1

    def stepper(self, session: Session) -> Stepper:
        return Stepper(session, self._manifest.state_shape, self._end)

    def stream(self, start: str | Array, request: GenerateRequest) -> Stream:
        """From a prompt, or from an encoder's memory."""
        settings = settings_of(request, self._manifest)
        return (
            Stream(self.read(start), *settings)
            if isinstance(start, str)
            else Stream(np.array([self._end]), *settings, start)
        )

    def continuation(self, request: GenerateRequest) -> Continuation:
        return Continuation(self.spellings, request.stop[:], spaced=self.attends)

    def read(self, prompt: str) -> Array:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise OverLimit("PROMPT_TOO_LONG", f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters at most.")
        tokens = self._tokens.encode(prompt.replace("\r\n", "\n"))  # As in training.
        return tokens if len(tokens) else np.array([self._tokens.vocabulary.start])

    def prompt_warnings(self, prompt: str) -> list[ResultWarning]:
        if not self._characters or not (unseen := set(prompt) - self._characters):
            return []
        message = f"Training never saw {listing(sorted(unseen))}, so that part of the prompt tells the model nothing."
        return [ResultWarning(reason="UNSEEN_CHARACTER", message=message)]

    def embeddings(self, stepper: Stepper, texts: Sequence[str]) -> Array:
        """The top layer's output after each text."""
        return np.stack([stepper.embedding(self.read(text), self._top_slot) for text in texts])

    def texts(
        self, stepper: Stepper, starts: Sequence[str | Array], request: GenerateRequest, tick: Callable[[], None]
    ) -> list[str]:
        """All at once, for a caller that has the stepper to itself."""
        live = [self.stream(start, request) for start in starts]
        if request.beams > 1:
            return [
                self.continuation(request).add(one, True)[0] for one in beam_search(stepper, live, request.beams, tick)
            ]
        endings = {stream: self.continuation(request) for stream in live}
        texts = dict.fromkeys(live, "")
        stepper.read_prompts(live, math.inf)
        turns = count(1)  # Streams that have ended leave every few steps.
        while live := [one for one in live if one.position < one.max_tokens and not endings[one].stopped]:
            tick()
            for stream, tokens, _ in stepper.burst(
                live, lambda some_finished: not (some_finished and len(live) > 16 and next(turns) % 4 == 0)
            ):
                texts[stream] += endings[stream].add(tokens, stream.position >= stream.max_tokens)[0]
        return list(texts.values())
