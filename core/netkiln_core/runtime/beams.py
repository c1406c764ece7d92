"""Beam search, for several inputs at once."""

from collections.abc import Callable, Sequence

import numpy as np

from netkiln_core.runtime.stepping import Stepper, Stream, memory_of


def beam_search(stepper: Stepper, streams: Sequence[Stream], beams: int, tick: Callable[[], None]) -> list[list[int]]:
    """The likeliest tokens for each stream, by their mean log-probability, so that short answers are not favoured."""
    count, end = len(streams), stepper.end
    memory, rows = memory_of(streams).repeat(beams, axis=0), np.arange(count)[:, None]
    state, tokens = stepper.blank_state.repeat(count * beams, axis=1), np.full((count, beams, 1), end)
    scores, lengths = np.full((count, beams), -np.inf), np.zeros((count, beams))
    scores[:, 0], ended = 0, np.zeros((count, beams), bool)
    limits = np.array([stream.max_tokens for stream in streams])[:, None]
    while not (ended | np.isinf(scores)).all():
        tick()
        log_probabilities, state = stepper.session.run(
            {"tokens": tokens[..., -1].reshape(1, -1), "state": state, "memory": memory}
        )
        log_probabilities = log_probabilities.reshape(count, beams, -1)
        log_probabilities[..., 0], log_probabilities[ended] = -np.inf, np.where(np.arange(end + 1) == end, 0, -np.inf)
        totals = (scores[..., None] + log_probabilities).reshape(count, -1)
        best = np.argpartition(-totals, beams - 1, axis=1)[:, :beams]
        parents, drawn = np.divmod(best, end + 1)
        tokens = np.concatenate([tokens[rows, parents], drawn[..., None]], axis=2)
        scores, lengths = totals[rows, best], (lengths + ~ended)[rows, parents]
        ended, state = (drawn == end) | (lengths >= limits), state.take((rows * beams + parents).ravel(), axis=1)
    chosen = tokens[rows[:, 0], (scores / lengths).argmax(axis=1)]
    return [[token for token in row if token != end] for row in chosen.tolist()]
