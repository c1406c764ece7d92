"""What a network costs, counted without building it: for refusing one that is too large, and for choosing a schedule.

tests/workers/test_networks.py holds these counts to PyTorch's.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_PARAMETERS
from netkiln.specs import Cnn, Mlp, Perceptron, Rnn
from netkiln_core.sizing.layouts import Placed, Shape, features, laid_out


class Cost(NamedTuple):
    parameters: int
    multiplications: int
    """For one row's forward pass."""
    activations: int
    """Numbers that the layers with weights put out for one row."""


def total(*costs: Cost) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def cost(network: Mlp | Perceptron | Cnn, shape: Shape, outputs: int) -> Cost:
    layers = laid_out(network, shape) if isinstance(network, Cnn) else []
    hidden = network.hidden if isinstance(network, Mlp) else None
    outputs = 1 if isinstance(network, Perceptron) and outputs == 2 else outputs
    sizes = [features(layers, shape), *(hidden or ()), outputs]
    dense = [Cost((wide + 1) * narrow, wide * narrow, narrow) for wide, narrow in pairwise(sizes)]
    return total(*map(_layer_cost, layers), *dense)


def _layer_cost(layer: Placed) -> Cost:
    inputs, (channels, *sides) = layer.inputs[0], layer.outputs
    pixels, biases = math.prod(sides), math.prod(layer.biases or [0])
    weights = channels * (math.prod(layer.inputs) if layer.type == "dense" else inputs * layer.kernel**2)
    if layer.type == "residual":
        projects = layer.inputs != layer.outputs
        weights, biases = weights + channels * (9 * channels + projects * inputs), channels * (4 + 2 * projects)
    elif layer.type not in ("convolution", "local", "dense"):
        return Cost(2 * channels * (layer.type == "batch_norm"), 0, 0)
    return Cost(weights * (pixels if layer.type == "local" else 1) + biases, weights * pixels, channels * pixels)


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
