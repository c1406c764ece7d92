"""The multi-layer perceptron."""

import math
from itertools import pairwise

from torch import nn

from netkiln.costs import Shape
from netkiln.specs import Mlp


def mlp(spec: Mlp, shape: Shape, outputs: int) -> nn.Module:
    sizes = [math.prod(shape), *spec.hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, units in pairwise(sizes):
        layers += [nn.Linear(inputs, units), nn.ReLU(inplace=True), nn.Dropout(spec.dropout)]
    return nn.Sequential(*layers, nn.Linear(sizes[-1], outputs))
