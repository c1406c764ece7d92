"""The convolutional network."""

import math

import torch
from torch import Tensor, nn

from netkiln.specs import Cnn
from netkiln_core.sizing.layouts import Shape, SizedLayer, flat_size, sized_layers
from netkiln_workers.networks.parts import Dense, Dropout, activation, output_layers

# A CPU max-pools this many channels in one vector instruction, and any that are left over one by one.
_SIMD_CHANNELS = 8


def cnn(spec: Cnn, shape: Shape, outputs: int) -> nn.Module:
    """The last feature map is flattened and not averaged, so that a feature's position can affect the outputs."""
    features = flat_size(sized_layers(spec, shape), shape)
    return nn.Sequential(*feature_layers(spec, shape), nn.Flatten(), output_layers(features, outputs, spec.dropout))


def feature_layers(spec: Cnn, shape: Shape) -> list[nn.Module]:
    """The layers of `spec`, with an activation after each one that has weights."""
    layers = sized_layers(spec, shape)
    modules: list[nn.Module] = []
    activation_is_pending = False
    for number, layer in enumerate(layers):
        # An activation is put off until after batch norm, and after max pooling, where the map is smaller.
        if activation_is_pending and layer.type not in ("batch_norm", "max_pool"):
            modules.append(activation(spec.activation))
            activation_is_pending = False

        module = _module_for(layer, spec.activation)
        next_types = [following.type for following in layers[number + 1 : number + 3]]
        if isinstance(module, _Convolution) and next_types == ["max_pool", "convolution"]:
            module.padding_channels = -module.out_channels % _SIMD_CHANNELS
        modules.append(module)

        if layer.type in ("convolution", "local", "dense", "residual"):
            activation_is_pending = True
    if activation_is_pending:
        modules.append(activation(spec.activation))
    return modules


def _module_for(layer: SizedLayer, activation_name: str) -> nn.Module:
    in_channels, out_channels = layer.input_shape[0], layer.output_shape[0]
    match layer.type:
        case "convolution":
            has_channel_biases = len(layer.bias_shape) == 1
            has_unit_biases = len(layer.bias_shape) > 1
            convolution = _Convolution(
                in_channels, out_channels, layer.kernel, layer.stride, layer.padding, bias=has_channel_biases
            )
            return nn.Sequential(convolution, _UnitBiases(layer.bias_shape)) if has_unit_biases else convolution
        case "local":
            return nn.Sequential(_LocallyConnected(layer), _UnitBiases(layer.bias_shape))
        case "residual":
            return _ResidualBlock(layer, activation_name)
        case "max_pool":
            return nn.MaxPool2d(layer.kernel, layer.stride)
        case "mean_pool":
            return nn.AvgPool2d(layer.kernel, layer.stride)
        case "batch_norm":
            return _BatchNorm(out_channels)
        case "dropout":
            return Dropout(layer.dropout_rate)
        case "dense":
            dense = Dense(math.prod(layer.input_shape), out_channels, bias=bool(layer.bias_shape))
            return nn.Sequential(nn.Flatten(), dense, _AsOnePixel())
    raise ValueError(f"There is no layer of the type {layer.type!r}.")


class _Convolution(nn.Conv2d):
    """A convolution that, in training on a CPU, can pad its output with channels of zeros.

    The max pooling that follows is quicker on a multiple of `_SIMD_CHANNELS`. The next convolution ignores the extra
    channels, by padding its own weights with zeros.
    """

    padding_channels = 0

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training:
            return super().forward(maps)
        extra_inputs = maps.shape[1] - self.in_channels
        is_channels_last = self.weight.stride(1) == 1
        extra_outputs = self.padding_channels if is_channels_last and not maps.is_cuda else 0
        if not (extra_inputs or extra_outputs):
            return super().forward(maps)
        # Padded as [outputs, height, width, inputs], so that the weights stay channels-last in memory.
        weight = nn.functional.pad(self.weight.permute(0, 2, 3, 1), (0, extra_inputs, 0, 0, 0, 0, 0, extra_outputs))
        bias = None if self.bias is None else nn.functional.pad(self.bias, (0, extra_outputs))
        return nn.functional.conv2d(maps, weight.permute(0, 3, 1, 2), bias, self.stride, self.padding)


class _AsOnePixel(nn.Module):
    """Makes a dense layer's units the channels of a 1x1 map, so that any layer can follow."""

    def forward(self, units: Tensor) -> Tensor:
        return units[:, :, None, None]


class _BatchNorm(nn.BatchNorm2d):
    """Also trains on a batch with a single value in each channel. That has no variance, so the running one is used."""

    def forward(self, maps: Tensor) -> Tensor:
        if self.training and maps.numel() == self.num_features:
            return nn.functional.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(maps)


class _UnitBiases(nn.Module):
    """Untied biases: one for each channel at each position."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.bias


class _LocallyConnected(nn.Module):
    """A convolution without weight sharing: each position has weights of its own."""

    def __init__(self, layer: SizedLayer) -> None:
        super().__init__()
        # Unfolding a map of the inputs' own numbers shows which inputs each position sees. They are numbered from 1,
        # which leaves 0 for the padding.
        input_count = math.prod(layer.input_shape)
        numbers = torch.arange(1, input_count + 1, dtype=torch.float64).view(1, *layer.input_shape)
        receptive_fields = nn.functional.unfold(numbers, layer.kernel, padding=layer.padding, stride=layer.stride)[0].T
        self.fields = nn.Buffer(receptive_fields.long().contiguous(), persistent=False)  # [positions, fan_in]
        positions, self.fan_in = receptive_fields.shape
        self.output_shape = layer.output_shape
        uniform = torch.rand(positions, self.fan_in, layer.output_shape[0]) * 2 - 1
        self.weight = nn.Parameter(uniform / self.fan_in**0.5)

    def forward(self, maps: Tensor) -> Tensor:
        inputs = nn.functional.pad(maps.flatten(1), (1, 0))
        patches = inputs[:, self.fields].transpose(0, 1)  # [positions, rows, fan_in]
        outputs = patches @ self.weight  # [positions, rows, channels]
        return outputs.permute(1, 2, 0).reshape(-1, *self.output_shape)


class _ResidualBlock(nn.Module):
    """ResNet's basic block. If it changes the shape, its shortcut is a 1x1 convolution."""

    def __init__(self, layer: SizedLayer, activation_name: str) -> None:
        super().__init__()
        in_channels, out_channels = layer.input_shape[0], layer.output_shape[0]

        def convolution_and_norm(inputs: int, kernel: int, stride: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, out_channels, kernel, stride, padding=kernel // 2, bias=False)
            return nn.Sequential(convolution, _BatchNorm(out_channels))

        self.branch = nn.Sequential(
            convolution_and_norm(in_channels, kernel=3, stride=layer.stride),
            activation(activation_name),
            convolution_and_norm(out_channels, kernel=3, stride=1),
        )
        keeps_shape = layer.input_shape == layer.output_shape
        self.shortcut = nn.Identity() if keeps_shape else convolution_and_norm(in_channels, 1, layer.stride)

    def forward(self, maps: Tensor) -> Tensor:
        outputs: Tensor = self.branch(maps) + self.shortcut(maps)
        return outputs
