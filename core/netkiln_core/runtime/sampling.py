"""Draws the next token of many streams at once, each by its own settings and its own random numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array

# A temperature of 0 is treated as this one, which leaves only the likeliest token any weight.
_MIN_TEMPERATURE = 1e-20
# Below this temperature, even the likeliest token's weight could underflow unless the logits are shifted first.
_UNDERFLOW_TEMPERATURE = 0.25
_UPPER_TRIANGLE = np.triu(np.ones((160, 160), np.float32))
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


class Sampling(NamedTuple):
    """One stream's settings. A `top_k` of 0 and a `top_p` of 1 cut off no token."""

    temperature: float
    top_k: int
    top_p: float
    seed: int


def _splitmix64(bits: Array) -> Array:
    """The output function of the random number generator SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _cumulative_sums(rows: Array) -> Array:
    """NumPy's cumsum adds one number at a time. For short rows, a product with a triangle of ones is much quicker."""
    size = rows.shape[1]
    return rows @ _UPPER_TRIANGLE[:size, :size] if size <= len(_UPPER_TRIANGLE) else rows.cumsum(axis=1)


class Sampler:
    def __init__(self, streams: Sequence[Sampling]) -> None:
        temperatures, top_ks, top_ps, seeds = zip(*streams, strict=True)
        self._inverse_temperatures = (1 / np.maximum(temperatures, _MIN_TEMPERATURE)).astype(np.float32)[:, None]
        self._may_underflow = min(temperatures) < _UNDERFLOW_TEMPERATURE
        self._seeds = _splitmix64(np.array(seeds, np.uint64))
        # Only the streams that use top-k or top-p pay for sorting.
        self._truncated_rows = np.flatnonzero((np.array(top_ks) > 0) | (np.array(top_ps) < 1))
        self._top_k = np.array(top_ks)[self._truncated_rows]
        self._top_p = np.array(top_ps, np.float32)[self._truncated_rows]

    def chances(self, positions: Sequence[int], steps: int) -> Array:
        """Uniform random numbers between 0 and 1, as [steps, streams, 1], for the steps from each stream's position on.

        Each depends only on its stream's seed and position, so a stream's text does not depend on the others.
        """
        counters = np.array(positions, np.uint64) + np.arange(steps, dtype=np.uint64)[:, None]
        bits = _splitmix64(self._seeds + counters * _SPLITMIX_INCREMENT)
        # With 23 bits, adding a half is exact in float32, so the result is never 0 or 1.
        top_23_bits = (bits >> np.uint64(41)).astype(np.float32)[..., None]
        return (top_23_bits + np.float32(0.5)) / np.float32(2**23)

    def draw(self, log_probabilities: Array, uniforms: Array) -> Array:
        """A token for each stream, by inverse transform sampling. Token 0, which means unknown, is never drawn."""
        logits = log_probabilities[:, 1:]
        if self._may_underflow:
            logits = logits - logits.max(axis=1, keepdims=True)
        weights = logits * self._inverse_temperatures
        np.exp(weights, out=weights)
        if len(self._truncated_rows):
            weights[self._truncated_rows] = self._truncated(weights[self._truncated_rows])
        cumulative = _cumulative_sums(weights)
        thresholds = uniforms * cumulative[:, -1:]
        return np.asarray((cumulative >= thresholds).argmax(axis=1) + 1)

    def _truncated(self, weights: Array) -> Array:
        """Keeps the `top_k` largest weights, and of those the fewest that make up the share `top_p`. Ties are kept."""
        rows = np.arange(len(weights))
        vocabulary_size = weights.shape[1]
        descending = np.sort(weights, axis=1)[:, ::-1]
        cumulative = _cumulative_sums(descending)
        last_in_top_k = np.where(self._top_k > 0, self._top_k, vocabulary_size).clip(max=vocabulary_size) - 1
        top_p_weight = self._top_p * cumulative[rows, last_in_top_k]
        last_in_top_p = (cumulative >= top_p_weight[:, None]).argmax(axis=1)
        smallest_kept = descending[rows, np.minimum(last_in_top_k, last_in_top_p)]
        return np.where(weights >= smallest_kept[:, None], weights, 0)
