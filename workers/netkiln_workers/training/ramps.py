"""Rules for defaults that vary smoothly with the data, so that a few more rows never give a very different model."""

import math


def ramp(value: float, start: float, end: float) -> float:
    """0 up to `start` and 1 from `end` on. In between it rises evenly on a logarithmic scale."""
    if value <= start:
        return 0.0
    return min(1.0, math.log(value / start) / math.log(end / start))


def interpolated(first: float, last: float, share: float) -> float:
    """Goes from `first` to `last` by equal factors as `share` goes from 0 to 1, rounded to three significant digits."""
    return float(f"{first * (last / first) ** share:.3g}")


def interpolated_width(first: int, last: int, share: float) -> int:
    """For a layer's units, in multiples of 16, which vector instructions handle best."""
    return 16 * round(interpolated(first, last, share) / 16)
