"""Beam search, for several inputs at once."""

from collections.abc import Callable, Sequence

import numpy as np

from netkiln_core.runtime.stepping import Stepper, Stream, padded_memory


def beam_search(stepper: Stepper, streams: Sequence[Stream], beams: int, tick: Callable[[], None]) -> list[list[int]]:
    """The likeliest tokens for each stream, without the end token. `tick` is called before each step.

    The final choice among a stream's beams is by mean log-probability, so that short answers are not favoured.
    """
    count = len(streams)
    end_token = stepper.end_token
    vocabulary_size = end_token + 1
    rows = np.arange(count)[:, None]
    max_lengths = np.array([stream.max_tokens for stream in streams])[:, None]
    # A beam that has ended can only repeat the end token, at no cost, and so keeps its score.
    after_the_end = np.where(np.arange(vocabulary_size) == end_token, 0, -np.inf)

    # The graph sees count * beams rows. The other arrays are [count, beams].
    memory = padded_memory(streams).repeat(beams, axis=0)
    state = stepper.blank_state.repeat(count * beams, axis=1)
    tokens = np.full((count, beams, 1), end_token)  # The end token also starts a text.
    lengths = np.zeros((count, beams))
    ended = np.zeros((count, beams), bool)
    # All beams start alike, so only the first is live. Otherwise they would all choose the same tokens.
    scores = np.full((count, beams), -np.inf)
    scores[:, 0] = 0

    while not (ended | np.isinf(scores)).all():
        tick()
        inputs = {"tokens": tokens[..., -1].reshape(1, -1), "state": state, "memory": memory}
        log_probabilities, state = stepper.session.run(inputs)
        log_probabilities = log_probabilities.reshape(count, beams, vocabulary_size)
        log_probabilities[..., 0] = -np.inf  # Token 0 is padding.
        log_probabilities[ended] = after_the_end

        candidate_scores = (scores[..., None] + log_probabilities).reshape(count, -1)
        best = np.argpartition(-candidate_scores, beams - 1, axis=1)[:, :beams]
        parents, next_tokens = np.divmod(best, vocabulary_size)

        scores = candidate_scores[rows, best]
        tokens = np.concatenate([tokens[rows, parents], next_tokens[..., None]], axis=2)
        lengths = np.where(ended, lengths, lengths + 1)[rows, parents]
        ended = (next_tokens == end_token) | (lengths >= max_lengths)
        state = state.take((rows * beams + parents).ravel(), axis=1)

    winners = tokens[np.arange(count), (scores / lengths).argmax(axis=1)]
    return [[token for token in winner if token != end_token] for winner in winners.tolist()]
