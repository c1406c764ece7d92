"""What a network costs, counted without building it: for refusing one that is too large, and for choosing a schedule.

tests/workers/test_networks.py checks these counts against PyTorch's.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_PARAMETERS
from netkiln.specs import Cnn, Mlp, Perceptron, Rnn
from netkiln_core.sizing.layouts import Shape, SizedLayer, flat_size, sized_layers

# How many weight matrices a recurrent layer applies to its input, and again to its state.
_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


class Cost(NamedTuple):
    parameters: int
    multiplications: int
    """In one row's forward pass."""
    activations: int
    """How many numbers the layers with weights put out for one row."""


def total(*costs: Cost) -> Cost:
    return Cost(
        parameters=sum(part.parameters for part in costs),
        multiplications=sum(part.multiplications for part in costs),
        activations=sum(part.activations for part in costs),
    )


def cost(network: Mlp | Perceptron | Cnn, shape: Shape, outputs: int) -> Cost:
    """The cost of a whole feed-forward network, from inputs of `shape` to its `outputs`."""
    cnn_layers = sized_layers(network, shape) if isinstance(network, Cnn) else []
    hidden_sizes = network.hidden if isinstance(network, Mlp) else None
    if isinstance(network, Perceptron) and outputs == 2:
        outputs = 1  # One unit tells two classes apart.
    sizes = [flat_size(cnn_layers, shape), *(hidden_sizes or ()), outputs]
    dense_costs = [
        Cost(parameters=(inputs + 1) * units, multiplications=inputs * units, activations=units)
        for inputs, units in pairwise(sizes)
    ]
    return total(*map(_layer_cost, cnn_layers), *dense_costs)


def _layer_cost(layer: SizedLayer) -> Cost:
    in_channels, out_channels = layer.input_shape[0], layer.output_shape[0]
    positions = math.prod(layer.output_shape[1:])
    biases = math.prod(layer.bias_shape) if layer.bias_shape else 0
    # The weights that make the outputs at one position.
    weights = out_channels * in_channels * layer.kernel**2
    match layer.type:
        case "convolution":
            parameters = weights + biases
        case "local":
            parameters = weights * positions + biases
        case "dense":
            weights = out_channels * math.prod(layer.input_shape)
            parameters = weights + biases
        case "residual":
            weights += out_channels * out_channels * 3 * 3  # The second convolution.
            batch_norms = 2
            if layer.input_shape != layer.output_shape:  # Then the shortcut is a 1x1 convolution, with batch norm.
                weights += out_channels * in_channels
                batch_norms += 1
            parameters = weights + batch_norms * 2 * out_channels
        case "batch_norm":
            return Cost(parameters=2 * out_channels, multiplications=0, activations=0)
        case _:
            return Cost(parameters=0, multiplications=0, activations=0)
    return Cost(parameters, multiplications=weights * positions, activations=out_channels * positions)


def recurrent_cost(network: Rnn, inputs: int, steps: int) -> Cost:
    """The cost of the recurrent layers alone. A size that `network` leaves open counts as 1, the least possible."""
    hidden = network.hidden or 1
    layers = network.layers or 1
    directions = 2 if network.bidirectional else 1
    gate_units = directions * _GATES[network.kind] * hidden
    input_widths = [inputs] + [directions * hidden] * (layers - 1)
    weights = sum(gate_units * (width + hidden) for width in input_widths)
    biases = 2 * gate_units * layers  # PyTorch gives each gate one bias for the input and one for the state.
    return Cost(parameters=weights + biases, multiplications=steps * weights, activations=steps * gate_units * layers)


def check_size(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise OverLimit(
            "NETWORK_TOO_LARGE",
            f"The network is too large: it has {parameters:,} weights and the limit is {MAX_PARAMETERS:,}. "
            "Use fewer or narrower layers, or a smaller image_shape.",
        )
