"""Advances many streams of a language model together, in one onnxruntime step for each token."""

import math
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from netkiln.protocol.tensors import Array
from netkiln_core.runtime.sampling import Sampler, Sampling
from netkiln_core.runtime.sessions import Session

PROMPT_CHUNK_TOKENS = 128
MAX_BURST_STEPS = 96
PADDING_BIAS = -1e4  # In a memory's last channel, which is added to the scores of attention.


class Stream:
    def __init__(
        self, prompt: Array, sampling: Sampling, max_tokens: int, alternatives: int | None, memory: Array | None = None
    ) -> None:
        """`alternatives` is None if not even log-probabilities are wanted. `memory` is an encoder's, to attend to."""
        self.memory = None if memory is None else memory[memory[:, -1] == 0]
        self.ended = False
        """Whether it has drawn the end token."""
        self.unread, self.last_token = prompt[:-1], int(prompt[-1])
        self.sampling, self.max_tokens, self.alternatives = sampling, max_tokens, alternatives
        self.position = 0
        self.state: Array | None = None
        """Only while it is outside the batch."""


# A token's log-probability, and the likeliest tokens with theirs.
Detail = tuple[float, list[int], list[float]]
Drawn = tuple[Stream, list[int], Sequence[Detail]]


def memory_of(streams: Sequence[Stream]) -> Array:
    memories = [stream.memory for stream in streams if stream.memory is not None]
    joined = np.zeros((len(memories), max(map(len, memories)), memories[0].shape[1]), np.float32)
    joined[..., -1] = PADDING_BIAS
    for target, memory in zip(joined, memories, strict=True):
        target[: len(memory)] = memory
    return joined


def step_example(state_shape: Sequence[int], streams: int, attends: bool = False) -> dict[str, Array]:
    return {
        **({"memory": np.zeros((streams, 16, state_shape[2] + 1), np.float32)} if attends else {}),
        "tokens": np.ones((1, streams), np.int64),
        "state": np.zeros(state_shape, np.float32).repeat(streams, axis=1),
    }


class Stepper:
    """The graph takes `tokens` [steps, streams] and `state`; it gives log-probabilities and the next state."""

    def __init__(self, session: Session, state_shape: Sequence[int], end: int = 0) -> None:
        """A decoder has an `end` token, and takes `memory` too."""
        self.session, self.end = session, end
        self._more: dict[str, Array] = {}
        self.blank_state = np.zeros(state_shape, np.float32)
        self._members: list[Stream] = []
        self._state: Any = self.blank_state[:, :0]

    def read_prompts(self, streams: Sequence[Stream], until: float) -> None:
        """A chunk at a time, shortest first. Every call makes some progress."""
        for stream in sorted(streams, key=lambda stream: len(stream.unread)):
            while len(stream.unread):
                chunk, stream.unread = np.split(stream.unread, [PROMPT_CHUNK_TOKENS])
                state = self.blank_state if stream.state is None else stream.state
                stream.state = self.session.run({"tokens": chunk[:, None], "state": state})[1]
                if monotonic() > until:
                    return

    def embedding(self, tokens: Array, slot: int) -> Array:
        """The part of the state at `slot`, once `tokens` are read. It may run beside a burst."""
        self.read_prompts([stream := Stream(np.append(tokens, 0), Sampling(0, 0, 1, 0), 0, None)], math.inf)
        assert stream.state is not None
        return np.asarray(stream.state[slot, 0])

    def burst(self, streams: list[Stream], goes_on: Callable[[bool], bool]) -> list[Drawn]:
        """Draws while `goes_on`, which is told whether any stream has all its tokens. Surplus tokens are dropped."""
        self._seat(streams)
        left = [stream.max_tokens - stream.position for stream in streams]
        steps, fewest, sampler, step = min(MAX_BURST_STEPS, max(left)), min(left), self._sampler, self.session.step
        detailed = [row for row, stream in enumerate(streams) if stream.alternatives is not None]
        tokens, state = np.array([stream.last_token for stream in streams]), self._state
        drawn, beliefs, ended = [], [], np.zeros(len(streams), bool)
        for chances in sampler.chances([stream.position for stream in streams], steps):
            log_probabilities, state = step(tokens[None], state, self._more)
            drawn.append(tokens := sampler.draw(log_probabilities[0], chances))
            if detailed:
                beliefs.append(log_probabilities[0, detailed])
            if self.end:
                ended |= tokens == self.end
                fewest = 0 if ended.any() else fewest
            if not goes_on(len(drawn) >= fewest) or (self.end and ended.all()):
                break
        self._state, columns = state, np.array(drawn).T.tolist()
        details = {
            row: _details(np.array([one[n] for one in beliefs]), columns[row], streams[row])
            for n, row in enumerate(detailed)
        }
        for row, (stream, column) in enumerate(zip(streams, columns, strict=True)):
            if ended[row] and column.index(self.end) < left[row]:
                left[row], stream.ended = column.index(self.end), True
                stream.max_tokens = stream.position + left[row]
            stream.last_token = column[-1]
            stream.position += len(column)
        return [(stream, columns[row][: left[row]], details.get(row, ())) for row, stream in enumerate(streams)]

    def _seat(self, streams: list[Stream]) -> None:
        """The batch's state leaves the device only here, when its members change."""
        if streams == self._members:
            return
        state, seats = self.session.to_host(self._state), {stream: seat for seat, stream in enumerate(self._members)}
        joining = [stream for stream in streams if stream not in seats]
        for stream in seats.keys() - streams:
            stream.state = state[:, seats[stream], None].copy()
        seats.update({stream: len(self._members) + n for n, stream in enumerate(joining)})
        state = np.concatenate(
            [state, *(self.blank_state if one.state is None else one.state for one in joining)], axis=1
        )
        self._state, self._members = state.take([seats[stream] for stream in streams], axis=1), streams
        self._more = {"memory": memory_of(streams)} if self.end else {}
        self._sampler = Sampler([stream.sampling for stream in streams])


def _details(beliefs: Array, tokens: list[int], stream: Stream) -> list[Detail]:
    count = min(stream.alternatives or 0, beliefs.shape[1] - 1)
    best = np.argpartition(-beliefs[:, 1:], max(0, count - 1), axis=1)[:, :count] + 1
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(beliefs, best, 1), axis=1, kind="stable"), 1)
    own = beliefs[np.arange(len(tokens)), tokens].tolist()
    return list(zip(own, best.tolist(), np.take_along_axis(beliefs, best, 1).tolist(), strict=True))
