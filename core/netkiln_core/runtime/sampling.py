"""Draws the next token of many streams at once, each by its own settings and its own random numbers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netkiln.protocol.tensors import Array

_GREEDY_GAIN = 1e20
_TRIANGLE = np.triu(np.ones((160, 160), np.float32))


class Sampling(NamedTuple):
    temperature: float
    top_k: int
    top_p: float
    seed: int


def _mixed(bits: Array) -> Array:
    """SplitMix64's output function."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def _running_totals(rows: Array) -> Array:
    """NumPy's cumsum adds one number at a time. For a small vocabulary, a product with a triangle is much quicker."""
    size = rows.shape[1]
    return rows @ _TRIANGLE[:size, :size] if size <= len(_TRIANGLE) else rows.cumsum(axis=1)


class Sampler:
    def __init__(self, streams: Sequence[Sampling]) -> None:
        temperatures, top_ks, top_ps, seeds = zip(*streams, strict=True)
        self._gains = (1 / np.maximum(temperatures, 1 / _GREEDY_GAIN)).astype(np.float32)[:, None]
        self._is_cold = min(temperatures) < 0.25  # Then even the likeliest token's weight could underflow.
        self._seeds = _mixed(np.array(seeds, np.uint64))
        self._cut = np.flatnonzero((np.array(top_ks) > 0) | (np.array(top_ps) < 1))
        self._top_k, self._top_p = np.array(top_ks)[self._cut], np.array(top_ps, np.float32)[self._cut]

    def chances(self, positions: Sequence[int], steps: int) -> Array:
        """[steps, streams, 1] in (0, 1). Each follows from its seed and position alone, whoever shares the batch."""
        counters = np.array(positions, np.uint64) + np.arange(steps, dtype=np.uint64)[:, None]
        bits = _mixed(self._seeds + counters * np.uint64(0x9E3779B97F4A7C15))
        return ((bits >> np.uint64(41)).astype(np.float32)[..., None] + np.float32(0.5)) / np.float32(2**23)

    def draw(self, log_probabilities: Array, chances: Array) -> Array:
        """Never token 0."""
        weights = log_probabilities[:, 1:]
        weights = (weights - weights.max(axis=1, keepdims=True) if self._is_cold else weights) * self._gains
        np.exp(weights, out=weights)
        if len(self._cut):
            weights[self._cut] = self._likeliest(weights[self._cut])
        totals = _running_totals(weights)
        return np.asarray((totals >= chances * totals[:, -1:]).argmax(axis=1) + 1)

    def _likeliest(self, weights: Array) -> Array:
        rows, ranked = np.arange(len(weights)), np.sort(weights, axis=1)[:, ::-1]
        totals, last = (
            _running_totals(ranked),
            np.where(self._top_k > 0, self._top_k, 2**31).clip(max=weights.shape[1]) - 1,
        )
        last = np.minimum(last, (totals >= (self._top_p * totals[rows, last])[:, None]).argmax(axis=1))
        return np.where(weights >= ranked[rows, last][:, None], weights, 0)
