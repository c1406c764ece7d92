"""A CNN's layers with every size worked out, for building the network and for counting what it costs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from netkiln.errors import InvalidInput
from netkiln.specs import Cnn, Layer

Shape = tuple[int, ...]

_DEFAULT_KERNELS = {"convolution": 3, "local": 3, "residual": 3, "max_pool": 2, "mean_pool": 2}
_DEFAULT_DROPOUT_RATE = 0.5


class SizedLayer(NamedTuple):
    """Shapes are channels, height and width. A dense layer's units count as the channels of one pixel."""

    type: str
    input_shape: Shape
    output_shape: Shape
    kernel: int
    stride: int
    padding: int
    dropout_rate: float
    bias_shape: Shape
    """The channels; or the whole output's shape, with a bias for each unit; or empty, without biases."""


def sized_layers(network: Cnn, shape: Shape) -> list[SizedLayer]:
    """The network's layers before its output layer, for inputs of `shape`: channels, height and width."""
    layers = network.layers or _layers_of_stages(network, shape)
    sized = []
    for number, layer in enumerate(layers):
        kernel, stride, padding = _window(layer)
        sides = [(side + 2 * padding - kernel) // stride + 1 for side in shape[1:]]
        if layer.type == "dense":
            sides = [1, 1]
        if min(sides) < 1:
            raise InvalidInput(
                "BAD_SPEC",
                f"Layer {number + 1} ({layer.type}) has fields of {kernel}x{kernel}, but only {shape[1]}x{shape[2]} "
                "pixels are left by then. Use larger images, or fewer layers.",
            )
        output_shape = (layer.size or shape[0], *sides)
        dropout_rate = _DEFAULT_DROPOUT_RATE if layer.rate is None else layer.rate
        bias_shape = _bias_shape(layer, output_shape, layers[number + 1 :])
        sized.append(SizedLayer(layer.type, shape, output_shape, kernel, stride, padding, dropout_rate, bias_shape))
        shape = output_shape
    return sized


def flat_size(layers: Sequence[SizedLayer], input_shape: Shape) -> int:
    """How many numbers come out of the last of `layers`, or out of the input if there are no layers."""
    return math.prod(layers[-1].output_shape if layers else input_shape)


def _window(layer: Layer) -> tuple[int, int, int]:
    """The layer's kernel, stride and padding, with defaults for those that it leaves out."""
    kernel = layer.kernel or _DEFAULT_KERNELS.get(layer.type, 1)
    if layer.type in ("max_pool", "mean_pool"):
        return kernel, layer.stride or kernel, 0
    padding = kernel // 2 if layer.padding is None else layer.padding
    return kernel, layer.stride or 1, padding


def _bias_shape(layer: Layer, output_shape: Shape, later_layers: Sequence[Layer]) -> Shape:
    if layer.type == "local" or layer.unit_biases:
        return output_shape
    # Batch norm would cancel a bias for each channel, even with max pooling in between.
    next_type = next((later.type for later in later_layers if later.type != "max_pool"), None)
    return () if next_type == "batch_norm" else output_shape[:1]


def _layers_of_stages(network: Cnn, shape: Shape) -> tuple[Layer, ...]:
    """Spells out the layers of a network that is given as `channels` and `depth`."""
    if not network.channels:
        return ()
    first_channels, *later_channels = network.channels
    side = min(shape[1:])
    # The first stage shrinks a large input by its stride. On a CPU, pooling a full-size map takes half of a step.
    stride = 2 if side > 16 else 1
    layers = [Layer(type="convolution", size=first_channels, kernel=5, stride=stride), Layer(type="batch_norm")]
    side = math.ceil(side / stride)
    for channels in later_channels:
        for index in range(network.depth):
            layers.append(Layer(type="convolution", size=channels, kernel=3, stride=1))
            # Pooling comes before batch norm and the activation, which then have a quarter of the work.
            if index == 0 and side >= 4:
                layers.append(Layer(type="max_pool"))
                side //= 2
            layers.append(Layer(type="batch_norm"))
    return tuple(layers)
