"""A CNN's layers with every size worked out, for building it and for counting what it costs."""

import math
from typing import NamedTuple

from netkiln.errors import InvalidInput
from netkiln.specs import Cnn, Layer

Shape = tuple[int, ...]


class Placed(NamedTuple):
    type: str
    inputs: Shape
    outputs: Shape
    kernel: int
    stride: int
    padding: int
    rate: float
    biases: Shape
    """Empty if batch norm follows, which would undo them."""


def laid_out(network: Cnn, shape: Shape) -> list[Placed]:
    """For images of `shape`: channels, height and width. A dense layer's units count as channels of one pixel."""
    layers, placed = network.layers or _stages(network, shape), []
    for number, layer in enumerate(layers):
        pools = layer.type.endswith("pool")
        kernel = layer.kernel or (2 if pools else 3 if layer.type in ("convolution", "local", "residual") else 1)
        stride = layer.stride or (kernel if pools else 1)
        padding = layer.padding if layer.padding is not None else 0 if pools else kernel // 2
        sides = [1 if layer.type == "dense" else (side + 2 * padding - kernel) // stride + 1 for side in shape[1:]]
        if min(sides) < 1:
            raise InvalidInput(
                "BAD_SPEC",
                f"Layer {number + 1} ({layer.type}) has fields of {kernel}x{kernel}, but only {shape[1]}x{shape[2]} "
                "pixels are left by then. Use larger images, or fewer layers.",
            )
        outputs = (layer.size or shape[0], *sides)
        following = next((one.type for one in layers[number + 1 :] if one.type != "max_pool"), "")
        own_biases = layer.type == "local" or layer.unit_biases
        biases = outputs if own_biases else () if following == "batch_norm" else outputs[:1]
        rate = 0.5 if layer.rate is None else layer.rate
        placed.append(Placed(layer.type, shape, outputs, kernel, stride, padding, rate, biases))
        shape = outputs
    return placed


def features(layers: list[Placed], shape: Shape) -> int:
    return math.prod(layers[-1].outputs if layers else shape)


def _stages(network: Cnn, shape: Shape) -> tuple[Layer, ...]:
    side, layers = min(shape[1:]), []
    for stage, size in enumerate(network.channels or ()):
        for index in range(network.depth if stage else 1):
            # The first layer strides: on a CPU, pooling its full-size map took half of a step's time.
            stride = 2 if not stage and side > 16 else 1
            layers.append(Layer(type="convolution", size=size, kernel=3 if stage else 5, stride=stride))
            side = -(-side // stride)
            # Pooling comes before batch norm and the activation, which then have a quarter of the work.
            if stage and not index and side >= 4:
                layers.append(Layer(type="max_pool"))
                side //= 2
            layers.append(Layer(type="batch_norm"))
    return tuple(layers)
