"""From requests for text to a language model's streams."""

import math
import secrets
from collections.abc import Callable, Sequence

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
from netkiln.inference.continuation import Continuation
from netkiln.inference.sampling import Sampling
from netkiln.inference.stepping import Stepper, Stream
from netkiln.inference.vocabulary import Tokens
from netkiln.tensors import Array
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.predictions_pb2 import GenerateRequest

DEFAULT_TOKENS, MAX_TOKENS = 200, 100_000
DEFAULT_TEMPERATURE = 0.8
MAX_PROMPT_CHARACTERS = 1_000_000


def settings_of(request: GenerateRequest) -> tuple[Sampling, int, int | None]:
    """Checked, and as a Stream takes them."""
    max_tokens = request.max_tokens if request.HasField("max_tokens") else DEFAULT_TOKENS
    temperature = request.temperature if request.HasField("temperature") else DEFAULT_TEMPERATURE
    top_p = request.top_p if request.HasField("top_p") else 1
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
    seed = request.seed if request.HasField("seed") else secrets.randbits(64)
    alternatives = request.alternatives if request.log_probabilities or request.alternatives else None
    return Sampling(temperature, request.top_k, top_p, seed), max_tokens, alternatives


class Writer:
    def __init__(self, manifest: Manifest) -> None:
        self._tokens = Tokens(manifest.vocabulary)
        self.spellings = self._tokens.spellings
        self._top_slot = -2 if manifest.spec.network.HasField("lstm") else -1

    def read(self, prompt: str) -> Array:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise OverLimit("PROMPT_TOO_LONG", f"A prompt may have {MAX_PROMPT_CHARACTERS:,} characters at most.")
        tokens = self._tokens.encode(prompt.replace("\r\n", "\n"))  # As in training.
        return tokens if len(tokens) else np.array([self._tokens.vocabulary.start])

    def embeddings(self, stepper: Stepper, texts: Sequence[str]) -> Array:
        """The top layer's output after each text."""
        return np.stack([stepper.embedding(self.read(text), self._top_slot) for text in texts])

    def continuations(
        self, stepper: Stepper, prompts: Sequence[str], request: GenerateRequest, tick: Callable[[], None]
    ) -> list[str]:
        """All at once, for a caller that has the stepper to itself."""
        live = [Stream(self.read(prompt), *settings_of(request)) for prompt in prompts]
        endings = {stream: Continuation(self.spellings, request.stop[:]) for stream in live}
        texts = dict.fromkeys(live, "")
        stepper.read_prompts(live, math.inf)
        while live := [one for one in live if one.position < one.max_tokens and not endings[one].stopped]:
            tick()
            for stream, tokens, _ in stepper.burst(live, lambda some_finished: True):
                texts[stream] += endings[stream].add(tokens, stream.position >= stream.max_tokens)[0]
        return list(texts.values())
