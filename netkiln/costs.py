"""What a network costs, counted without building it: for refusing one that is too large, and for choosing a schedule.

tests/workers/test_networks.py holds these counts to PyTorch's.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from netkiln.errors import OverLimit
from netkiln.limits import MAX_PARAMETERS
from netkiln.specs import Cnn, Mlp

Shape = tuple[int, ...]


class Cost(NamedTuple):
    parameters: int
    multiplications: int
    """For one row's forward pass."""
    activations: int
    """Numbers that the layers with weights put out for one row."""


class Convolution(NamedTuple):
    inputs: int
    outputs: int
    kernel: int
    pixels: int
    halves: bool


def convolutions(network: Cnn, shape: Shape) -> tuple[list[Convolution], int]:
    """A CNN's layers for images of `shape` (channels, height, width), and the number of features that they put out."""
    inputs, height, width = shape
    layers = []
    for stage, outputs in enumerate(network.channels or ()):
        for index in range(network.depth if stage else 1):
            # Batch norm needs more than one number a channel, even in a batch of one row.
            halves = index == 0 and min(height, width) >= 4
            layers.append(Convolution(inputs, outputs, 3 if stage else 5, height * width, halves))
            inputs = outputs
            if halves:
                height, width = height // 2, width // 2
    return layers, inputs * height * width


def cost(network: Mlp | Cnn, shape: Shape, outputs: int) -> Cost:
    if isinstance(network, Mlp):
        layers, sizes = [], [math.prod(shape), *network.hidden, outputs]
    else:
        layers, features = convolutions(network, shape)
        sizes = [features, outputs]
    costs = [Cost((wide + 1) * narrow, wide * narrow, narrow) for wide, narrow in pairwise(sizes)]
    for layer in layers:
        weights = layer.inputs * layer.outputs * layer.kernel**2
        costs.append(Cost(weights + 2 * layer.outputs, weights * layer.pixels, layer.outputs * layer.pixels))
    return Cost(*map(sum, zip(*costs, strict=True)))


def check_size(network: Mlp | Cnn, shape: Shape, outputs: int) -> None:
    if (parameters := cost(network, shape, outputs).parameters) > MAX_PARAMETERS:
        raise OverLimit(
            "NETWORK_TOO_LARGE",
            f"The network is too large: it has {parameters:,} weights and the limit is {MAX_PARAMETERS:,}. "
            "Use fewer or narrower layers, or a smaller image_shape.",
        )
