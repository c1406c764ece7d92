"""A sweep's trials. They follow from its request alone, so the service and every worker arrive at the same list."""

import math
import random
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol import messages
from netkiln.specs import TrainingSpec
from netkiln.specs.overrides import with_settings
from netkiln.v1.jobs_pb2 import Axis, Sweep

MAX_TRIALS = 1000
DEFAULT_TRIALS = 12
_DEFAULT_AXES = [Axis(key="learning_rate", low=5e-4, high=2e-2), Axis(key="weight_decay", low=1e-3, high=0.5)]
_FIXED_KEYS = ("start_from", "device", "devices")
# A grid up to this size is listed and sampled without replacement. In a larger one, repeats are rare anyway.
_MAX_LISTED_GRID = 100 * MAX_TRIALS


class Candidate(NamedTuple):
    """One trial, before it is trained."""

    settings: dict[str, Any]
    """The values of the keys that the sweep varies."""
    spec: TrainingSpec


def candidates_of(sweep: Sweep) -> list[Candidate]:
    """A grid search, if every axis lists its values and `trials` allows them all; otherwise a random search.

    Each point is repeated `restarts` times, with consecutive seeds.
    """
    base_spec = messages.to_dict(sweep.training.spec)
    seed = base_spec.get("seed", 0)
    axes = _axes_of(sweep)
    restarts = sweep.restarts or 1
    has_ranges = any(not axis.values for axis in axes)
    grid_size = None if has_ranges else math.prod(len(axis.values) for axis in axes)
    count = (sweep.trials or DEFAULT_TRIALS) if grid_size is None else min(sweep.trials or grid_size, grid_size)
    if not 0 < count * restarts <= MAX_TRIALS or restarts < 0:
        raise OverLimit(
            "TOO_MANY_TRIALS", f"A sweep has 1 to {MAX_TRIALS:,} trials, not {count * restarts:,}. Set trials."
        )

    candidates = []
    for point in _points(axes, count, grid_size, random.Random(seed)):
        for restart in range(restarts):
            settings = {axis.key: value for axis, value in zip(axes, point, strict=True)}
            if restarts > 1:
                settings["seed"] = (settings.get("seed", seed) + restart) % 2**32
            candidates.append(Candidate(settings, TrainingSpec.parse(with_settings(base_spec, settings))))
    return candidates


def _axes_of(sweep: Sweep) -> list[Axis]:
    """The sweep's own axes, checked, or else the default ones."""
    if not sweep.axes:
        asks_only_for_restarts = sweep.restarts > 1 and sweep.trials <= 0
        return [] if asks_only_for_restarts else _DEFAULT_AXES
    keys = [axis.key for axis in sweep.axes]
    for axis in sweep.axes:
        has_range = axis.HasField("low") and axis.HasField("high") and -math.inf < axis.low < axis.high < math.inf
        if bool(axis.values) == has_range:
            raise InvalidInput("BAD_SPEC", f"The axis {axis.key!r} needs either values, or a low below a high.")
        if axis.key in _FIXED_KEYS or keys.count(axis.key) > 1:
            raise InvalidInput("BAD_SPEC", f"{axis.key!r} is varied twice, or must be the same for a whole sweep.")
    return list(sweep.axes)


def _points(axes: Sequence[Axis], count: int, grid_size: int | None, rng: random.Random) -> list[tuple[Any, ...]]:
    """`count` combinations of one value for each axis. `grid_size` is None if any axis is a range."""
    values_by_axis = [[messages.to_dict(value) for value in axis.values] for axis in axes]
    if grid_size is not None and grid_size <= _MAX_LISTED_GRID:
        grid = list(product(*values_by_axis))
        return grid if count == grid_size else rng.sample(grid, count)

    def draw(axis: Axis, values: list[Any]) -> Any:
        return rng.choice(values) if values else _draw_from_range(axis, rng)

    return [tuple(map(draw, axes, values_by_axis)) for _ in range(count)]


def _draw_from_range(axis: Axis, rng: random.Random) -> float:
    """Log-uniform if the range spans a factor of ten or more, and otherwise uniform."""
    if axis.low > 0 and axis.high >= 10 * axis.low:
        value = math.exp(rng.uniform(math.log(axis.low), math.log(axis.high)))
    else:
        value = rng.uniform(axis.low, axis.high)
    if axis.whole:
        return round(value)
    three_digits = float(f"{value:.3g}")
    return min(max(three_digits, axis.low), axis.high)


def stacking_key(spec: TrainingSpec) -> str:
    """A key that is equal for trials that differ only in seed, learning rate and weight decay.

    Such trials need to be checked against the data only once, and may be trained as one stack.
    """
    return repr(spec.replace(seed=0, learning_rate=0, weight_decay=0))
