"""Continuous batching for autoregressive models: many streams advance together, in one run for each token."""

import math
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln_core.runtime.sampling import Sampler, Sampling
from netkiln_core.runtime.sessions import Session

PROMPT_CHUNK_TOKENS = 128
MAX_BURST_STEPS = 96
# The last channel of an encoder's memory is added to the attention scores: 0 for a real step, and this for padding.
PADDING_BIAS = -1e4


class Stream:
    """One text that is being written."""

    def __init__(
        self, prompt: Array, sampling: Sampling, max_tokens: int, alternatives: int | None, memory: Array | None = None
    ) -> None:
        """`alternatives` is how many of the likeliest tokens to report at each step, or None for no log-probabilities.

        `memory` is an encoder's output, for a decoder to attend to.
        """
        self.sampling = sampling
        self.max_tokens = max_tokens
        self.alternatives = alternatives
        self.memory = None if memory is None else memory[memory[:, -1] == 0]  # Without its padding.
        self.unread = prompt[:-1]
        """The part of the prompt that has yet to be read into the state."""
        self.last_token = int(prompt[-1])
        """The input of the next step."""
        self.position = 0
        """How many tokens have been drawn."""
        self.ended = False
        """Whether the end token has been drawn."""
        self.state: Array | None = None
        """The recurrent state. It is out of date while the stream is in a stepper's batch, which then holds it."""


class Detail(NamedTuple):
    """A drawn token's log-probability, and the likeliest tokens at its step with theirs."""

    log_probability: float
    top_tokens: list[int]
    top_log_probabilities: list[float]


class Drawn(NamedTuple):
    """What one stream got from a burst."""

    stream: Stream
    tokens: list[int]
    details: Sequence[Detail]
    """Empty unless the stream asked for log-probabilities."""


def padded_memory(streams: Sequence[Stream]) -> Array:
    """The streams' memories as one array of [streams, steps, channels]."""
    memories = [stream.memory for stream in streams if stream.memory is not None]
    steps = max(len(memory) for memory in memories)
    padded = np.zeros((len(memories), steps, memories[0].shape[1]), np.float32)
    padded[..., -1] = PADDING_BIAS
    for row, memory in zip(padded, memories, strict=True):
        row[: len(memory)] = memory
    return padded


def step_example(state_shape: Sequence[int], streams: int, attends: bool = False) -> dict[str, Array]:
    """Dummy inputs for one step of so many streams, to check or to time a graph with."""
    inputs: dict[str, Array] = {}
    if attends:
        inputs["memory"] = np.zeros((streams, 16, state_shape[2] + 1), np.float32)
    inputs["tokens"] = np.ones((1, streams), np.int64)
    inputs["state"] = np.zeros(state_shape, np.float32).repeat(streams, axis=1)
    return inputs


class Stepper:
    """Runs a graph that maps `tokens` of [steps, streams] and a `state` to log-probabilities and the next state."""

    def __init__(self, session: Session, state_shape: Sequence[int], end: int = 0) -> None:
        """`end` is a decoder's end token. It is 0 for a graph that has none, and that takes no `memory` either."""
        self.session = session
        self.end_token = end
        self.blank_state = np.zeros(state_shape, np.float32)
        self._batch: list[Stream] = []
        self._batch_state: Any = self.blank_state[:, :0]
        self._other_inputs: dict[str, Array] = {}

    def read_prompts(self, streams: Sequence[Stream], until: float) -> None:
        """Prefill: reads prompts into their streams' states, in chunks and shortest first.

        It returns once `time.monotonic()` has passed `until`, but always reads at least one chunk.
        """
        for stream in sorted(streams, key=lambda stream: len(stream.unread)):
            while len(stream.unread):
                chunk, stream.unread = np.split(stream.unread, [PROMPT_CHUNK_TOKENS])
                _, stream.state = self.session.run({"tokens": chunk[:, None], "state": self._state_of(stream)})
                if monotonic() > until:
                    return

    def embedding(self, tokens: Array, slot: int) -> Array:
        """The state's vector number `slot`, after reading `tokens`. This may run while another thread is in a burst."""
        # A prompt's last token is left unread, so a dummy is added.
        stream = Stream(np.append(tokens, 0), Sampling(temperature=0, top_k=0, top_p=1, seed=0), 0, None)
        self.read_prompts([stream], math.inf)
        assert stream.state is not None
        return np.asarray(stream.state[slot, 0])

    def burst(self, streams: list[Stream], goes_on: Callable[[bool], bool]) -> list[Drawn]:
        """Draws tokens for all `streams`, for one step at least and `MAX_BURST_STEPS` at most.

        After each step `goes_on` is told whether any stream has finished, and says whether to make another. A stream
        that finishes stays in the batch to the end of the burst, and its surplus tokens are dropped.
        """
        self._set_batch(streams)
        tokens_left = [stream.max_tokens - stream.position for stream in streams]
        max_steps = min(MAX_BURST_STEPS, max(tokens_left))
        steps_to_first_finish = min(tokens_left)
        detailed_rows = [row for row, stream in enumerate(streams) if stream.alternatives is not None]

        tokens = np.array([stream.last_token for stream in streams])
        state = self._batch_state
        ended = np.zeros(len(streams), bool)
        tokens_by_step = []
        log_probabilities_by_step = []
        for uniforms in self._sampler.chances([stream.position for stream in streams], max_steps):
            log_probabilities, state = self.session.step(tokens[None], state, self._other_inputs)
            tokens = self._sampler.draw(log_probabilities[0], uniforms)
            tokens_by_step.append(tokens)
            if detailed_rows:
                log_probabilities_by_step.append(log_probabilities[0, detailed_rows])
            some_finished = len(tokens_by_step) >= steps_to_first_finish
            all_ended = False
            if self.end_token:
                ended |= tokens == self.end_token
                some_finished = some_finished or bool(ended.any())
                all_ended = bool(ended.all())
            if not goes_on(some_finished) or all_ended:
                break
        self._batch_state = state

        tokens_by_row = np.array(tokens_by_step).T.tolist()
        details = {}
        for number, row in enumerate(detailed_rows):
            row_log_probabilities = np.array([step[number] for step in log_probabilities_by_step])
            details[row] = _details(row_log_probabilities, tokens_by_row[row], streams[row].alternatives or 0)
        return [
            Drawn(stream, self._advance(stream, tokens_by_row[row]), details.get(row, ()))
            for row, stream in enumerate(streams)
        ]

    def _advance(self, stream: Stream, drawn: list[int]) -> list[int]:
        """Moves the stream past the `drawn` tokens. Returns those that come before its limit and its end token."""
        wanted = drawn[: stream.max_tokens - stream.position]
        if self.end_token and self.end_token in wanted:
            wanted = wanted[: wanted.index(self.end_token)]
            stream.ended = True
            stream.max_tokens = stream.position + len(wanted)
        stream.last_token = drawn[-1]
        stream.position += len(drawn)
        return wanted

    def _set_batch(self, streams: list[Stream]) -> None:
        """Makes `streams` the batch. On a GPU, the batch's state is copied to the host only here, when they change."""
        if streams == self._batch:
            return
        state = self.session.to_host(self._batch_state)
        rows = {stream: row for row, stream in enumerate(self._batch)}
        for leaving in rows.keys() - streams:
            leaving.state = state[:, rows[leaving], None].copy()

        joining = [stream for stream in streams if stream not in rows]
        state = np.concatenate([state, *map(self._state_of, joining)], axis=1)
        rows.update({stream: row for row, stream in enumerate(joining, len(self._batch))})

        self._batch = streams
        self._batch_state = state.take([rows[stream] for stream in streams], axis=1)
        self._other_inputs = {"memory": padded_memory(streams)} if self.end_token else {}
        self._sampler = Sampler([stream.sampling for stream in streams])

    def _state_of(self, stream: Stream) -> Array:
        return self.blank_state if stream.state is None else stream.state


def _details(log_probabilities: Array, tokens: list[int], alternatives: int) -> list[Detail]:
    """The details of one stream's `tokens`, from its `log_probabilities` of [steps, vocabulary]."""
    drawable = log_probabilities[:, 1:]  # Token 0 is never drawn, so it is no alternative either.
    count = min(alternatives, drawable.shape[1])
    unordered = np.argpartition(-drawable, max(0, count - 1), axis=1)[:, :count] + 1
    order = np.argsort(-np.take_along_axis(log_probabilities, unordered, axis=1), axis=1, kind="stable")
    top_tokens = np.take_along_axis(unordered, order, axis=1)
    top_log_probabilities = np.take_along_axis(log_probabilities, top_tokens, axis=1)
    drawn_log_probabilities = log_probabilities[np.arange(len(tokens)), tokens]
    return list(map(Detail, drawn_log_probabilities.tolist(), top_tokens.tolist(), top_log_probabilities.tolist()))
