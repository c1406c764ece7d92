"""The convolutional network."""

from torch import nn

from netkiln.costs import Shape, convolutions
from netkiln.specs import Cnn


def cnn(spec: Cnn, shape: Shape, outputs: int) -> nn.Module:
    plan, features = convolutions(spec, shape)
    layers: list[nn.Module] = []
    for layer in plan:
        layers.append(nn.Conv2d(layer.inputs, layer.outputs, layer.kernel, layer.stride, layer.kernel // 2, bias=False))
        if layer.pooled:  # Before batch norm and ReLU, which then have a quarter of the work.
            layers.append(nn.MaxPool2d(2))
        layers += [nn.BatchNorm2d(layer.outputs), nn.ReLU(inplace=True)]
    # A dense layer over the last map, not its average, so that where a thing is can decide its class.
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(spec.dropout), nn.Linear(features, outputs))
