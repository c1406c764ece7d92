"""A sweep's trials, which follow from its request alone."""

import math
import random
from itertools import product
from typing import Any, NamedTuple

from netkiln.errors import InvalidInput, OverLimit
from netkiln.protocol import messages
from netkiln.specs import TrainingSpec
from netkiln.specs.overrides import with_settings
from netkiln.v1.jobs_pb2 import Axis, Sweep

MAX_TRIALS, DEFAULT_TRIALS = 1000, 12
_DEFAULT_AXES = [Axis(key="learning_rate", low=5e-4, high=2e-2), Axis(key="weight_decay", low=1e-3, high=0.5)]


class Candidate(NamedTuple):
    settings: dict[str, Any]
    spec: TrainingSpec


def candidates_of(sweep: Sweep) -> list[Candidate]:
    """Every combination, if the axes only list values and `trials` allows it; otherwise `trials` random ones."""
    base, axes = (
        messages.to_dict(sweep.training.spec),
        list(sweep.axes) or _DEFAULT_AXES * (sweep.restarts < 2 or sweep.trials > 0),
    )
    for axis in axes:
        if bool(axis.values) == (
            axis.HasField("low") and axis.HasField("high") and -math.inf < axis.low < axis.high < math.inf
        ):
            raise InvalidInput("BAD_SPEC", f"The axis {axis.key!r} needs either values, or a low below a high.")
        if axis.key in ("start_from", "device", "devices") or [one.key for one in axes].count(axis.key) > 1:
            raise InvalidInput("BAD_SPEC", f"{axis.key!r} is varied twice, or must be the same for a whole sweep.")
    size, rng = math.prod(len(axis.values) for axis in axes), random.Random(seed := base.get("seed", 0))
    count, restarts = min(sweep.trials or size or DEFAULT_TRIALS, size or math.inf), sweep.restarts or 1
    if not 0 < count * restarts <= MAX_TRIALS or restarts < 0:
        raise OverLimit(
            "TOO_MANY_TRIALS", f"A sweep has 1 to {MAX_TRIALS:,} trials, not {count * restarts:,}. Set trials."
        )
    choices = [list(map(messages.to_dict, axis.values)) for axis in axes]
    if 0 < size <= 100 * MAX_TRIALS:
        points = list(product(*choices))
        points = points if count == size else rng.sample(points, int(count))
    else:
        points = [
            tuple(rng.choice(own) if own else _drawn(axis, rng) for axis, own in zip(axes, choices, strict=True))
            for _ in range(int(count))
        ]
    found = []
    for point, restart in product(points, range(restarts)):
        settings = dict(zip((axis.key for axis in axes), point, strict=True))
        settings |= {"seed": (settings.get("seed", seed) + restart) % 2**32} if restarts > 1 else {}
        found.append(Candidate(settings, TrainingSpec.parse(with_settings(base, settings))))
    return found


def _drawn(axis: Axis, rng: random.Random) -> float:
    if axis.low > 0 and axis.high >= 10 * axis.low:
        value = math.exp(rng.uniform(math.log(axis.low), math.log(axis.high)))
    else:
        value = rng.uniform(axis.low, axis.high)
    return round(value) if axis.whole else min(max(float(f"{value:.3g}"), axis.low), axis.high)


def likeness(spec: TrainingSpec) -> str:
    """The same for trials that differ only in ways that need no check, and that a stack allows."""
    return repr(spec.but(seed=0, learning_rate=0, weight_decay=0))
