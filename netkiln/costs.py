"""What a network costs, counted without building it: for refusing one that is too large, and for choosing a schedule.

tests/workers/test_networks.py holds these counts to PyTorch's.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from netkiln.errors import OverLimit
from netkiln.limits import MAX_PARAMETERS
from netkiln.specs import Cnn, Mlp, Rnn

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
    stride: int
    pixels: int
    pooled: bool


def convolutions(network: Cnn, shape: Shape) -> tuple[list[Convolution], int]:
    """A CNN's layers for images of `shape` (channels, height, width), and the number of features that they put out."""
    inputs, height, width = shape
    layers = []
    for stage, outputs in enumerate(network.channels or ()):
        for index in range(network.depth if stage else 1):
            # The first layer strides: on a CPU, pooling its full-size map took half of a step's time.
            stride = 2 if not stage and min(height, width) > 16 else 1
            height, width = -(-height // stride), -(-width // stride)
            # Batch norm needs more than one number a channel, even in a batch of one row.
            pooled = bool(stage) and not index and min(height, width) >= 4
            layers.append(Convolution(inputs, outputs, 3 if stage else 5, stride, height * width, pooled))
            inputs = outputs
            if pooled:
                height, width = height // 2, width // 2
    return layers, inputs * height * width


def cost(network: Mlp | Cnn, shape: Shape, outputs: int) -> Cost:
    layers: list[Convolution] = []
    if isinstance(network, Mlp):
        sizes = [math.prod(shape), *network.hidden, outputs]
    else:
        layers, features = convolutions(network, shape)
        sizes = [features, outputs]
    costs = [Cost((wide + 1) * narrow, wide * narrow, narrow) for wide, narrow in pairwise(sizes)]
    for layer in layers:
        weights = layer.inputs * layer.outputs * layer.kernel**2
        costs.append(Cost(weights + 2 * layer.outputs, weights * layer.pixels, layer.outputs * layer.pixels))
    return Cost(*map(sum, zip(*costs, strict=True)))


def recurrent_cost(network: Rnn, inputs: int, steps: int) -> Cost:
    """The recurrent layers alone. What the network leaves open counts as the least that it could be."""
    gates, directions = {"rnn": 1, "gru": 3, "lstm": 4}[network.kind], 1 + bool(network.bidirectional)
    hidden = network.hidden or 1
    widths = [inputs, *[directions * hidden] * ((network.layers or 1) - 1)]
    units = directions * gates * hidden
    weights = sum(units * (width + hidden) for width in widths)
    return Cost(weights + 2 * units * len(widths), steps * weights, steps * units * len(widths))


def check_size(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise OverLimit(
            "NETWORK_TOO_LARGE",
            f"The network is too large: it has {parameters:,} weights and the limit is {MAX_PARAMETERS:,}. "
            "Use fewer or narrower layers, or a smaller image_shape.",
        )
