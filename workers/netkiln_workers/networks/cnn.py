"""The convolutional network."""

import math

import torch
from torch import Tensor, nn

from netkiln.specs import Cnn
from netkiln_core.sizing.layouts import Placed, Shape, features, laid_out
from netkiln_workers.networks.parts import Dense, Dropout, activation, ending

_LANES = 8  # A CPU pools this many channels at once, and any left over one by one.


def cnn(spec: Cnn, shape: Shape, outputs: int) -> nn.Module:
    """A dense layer over the last map, not its average, so that where a thing is can decide its class."""
    return nn.Sequential(
        *maps(spec, shape), nn.Flatten(), ending(features(laid_out(spec, shape), shape), outputs, spec.dropout)
    )


def maps(spec: Cnn, shape: Shape) -> list[nn.Module]:
    placed, layers, owed = laid_out(spec, shape), [], False
    for number, layer in enumerate(placed):
        # An activation waits for any batch norm, and for max pooling, after which it has less to do.
        if owed and layer.type not in ("batch_norm", "max_pool"):
            layers.append(activation(spec.activation))
            owed = False
        layers.append(_Residual(layer, spec.activation) if layer.type == "residual" else _module(layer))
        following = [one.type for one in placed[number + 1 : number + 3]]
        if isinstance(last := layers[-1], _Convolution) and following == ["max_pool", "convolution"]:
            last.spare = -last.out_channels % _LANES
        owed |= layer.type in ("convolution", "local", "dense", "residual")
    return layers + [activation(spec.activation)] * owed


def _module(layer: Placed) -> nn.Module:
    inputs, channels = layer.inputs[0], layer.outputs[0]
    match layer.type:
        case "convolution":
            plain = _Convolution(
                inputs, channels, layer.kernel, layer.stride, layer.padding, bias=len(layer.biases) == 1
            )
            return nn.Sequential(plain, _UnitBiases(layer.biases)) if len(layer.biases) > 1 else plain
        case "local":
            return nn.Sequential(_Local(layer), _UnitBiases(layer.biases))
        case "max_pool" | "mean_pool":
            return (nn.MaxPool2d if layer.type == "max_pool" else nn.AvgPool2d)(layer.kernel, layer.stride)
        case "batch_norm":
            return _BatchNorm(channels)
        case "dropout":
            return Dropout(layer.rate)
    dense = Dense(math.prod(layer.inputs), channels, bias=bool(layer.biases))
    return nn.Sequential(nn.Flatten(), dense, _AsPixel())


class _Convolution(nn.Conv2d):
    spare = 0
    """Channels of zeros to add in training, which the next convolution ignores."""

    def forward(self, maps: Tensor) -> Tensor:
        more_in = maps.shape[1] - self.in_channels if self.training else 0
        more_out = self.spare * (self.training and self.weight.stride(1) == 1 and not maps.is_cuda)
        if not (more_in or more_out):
            return super().forward(maps)
        weight = nn.functional.pad(self.weight.permute(0, 2, 3, 1), (0, more_in, 0, 0, 0, 0, 0, more_out))
        bias = None if self.bias is None else nn.functional.pad(self.bias, (0, more_out))
        return nn.functional.conv2d(maps, weight.permute(0, 3, 1, 2), bias, self.stride, self.padding)


class _AsPixel(nn.Module):
    def forward(self, units: Tensor) -> Tensor:
        return units[:, :, None, None]


class _BatchNorm(nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        """One number a channel has no spread, so such a batch goes by the running figures."""
        if self.training and maps.numel() == self.num_features:
            return nn.functional.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(maps)


class _UnitBiases(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.bias


class _Local(nn.Module):
    """A convolution in which each place has weights of its own."""

    def __init__(self, layer: Placed) -> None:
        super().__init__()
        numbered = torch.arange(1, math.prod(layer.inputs) + 1, dtype=torch.float64).view(1, *layer.inputs)
        fields = nn.functional.unfold(numbered, layer.kernel, padding=layer.padding, stride=layer.stride)[0].T
        self.fields = nn.Buffer(fields.long().contiguous(), persistent=False)  # [places, inputs]; 0 is the padding.
        self.shape, (places, self.fan_in) = layer.outputs, fields.shape
        self.weight = nn.Parameter((torch.rand(places, self.fan_in, layer.outputs[0]) * 2 - 1) / self.fan_in**0.5)

    def forward(self, maps: Tensor) -> Tensor:
        seen = nn.functional.pad(maps.flatten(1), (1, 0))[:, self.fields]
        return (seen.transpose(0, 1) @ self.weight).permute(1, 2, 0).reshape(-1, *self.shape)


class _Residual(nn.Module):
    def __init__(self, layer: Placed, between: str) -> None:
        super().__init__()
        inputs, channels = layer.inputs[0], layer.outputs[0]

        def normed(inputs: int, kernel: int, stride: int) -> nn.Module:
            convolution = nn.Conv2d(inputs, channels, kernel, stride, kernel // 2, bias=False)
            return nn.Sequential(convolution, _BatchNorm(channels))

        self.branch = nn.Sequential(normed(inputs, 3, layer.stride), activation(between), normed(channels, 3, 1))
        self.shortcut = nn.Identity() if layer.inputs == layer.outputs else normed(inputs, 1, layer.stride)

    def forward(self, maps: Tensor) -> Tensor:
        return self.branch(maps) + self.shortcut(maps)  # type: ignore[no-any-return]
