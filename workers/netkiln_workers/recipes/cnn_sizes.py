"""The size of the default CNN, for a classifier of images and for the front end of a model that reads pictures."""

import math

from netkiln_workers.training.devices import Device
from netkiln_workers.training.ramps import interpolated_width

_FIRST_CHANNELS = {"cpu": 32, "cuda": 64}
# Each stage's channels as a multiple of the first's. Any further stages have the last.
_NARROW_STAGES = (1, 1, 2, 4, 8)
_WIDE_STAGES = (1, 2, 4, 8, 8)


def default_channels(shortest_side: int, device: Device, wideness: float = 0) -> tuple[int, ...]:
    """The channels of each stage. Each halves the image, until 3 to 5 pixels are left. `wideness` is from 0 to 1."""
    stages = max(3, int(math.log2(max(shortest_side, 3) / 3)))
    first = _FIRST_CHANNELS[device.torch.type]
    channels = [
        interpolated_width(first * narrow, first * wide, wideness)
        for narrow, wide in zip(_NARROW_STAGES, _WIDE_STAGES, strict=True)
    ]
    return tuple(channels[min(stage, len(channels) - 1)] for stage in range(stages))
