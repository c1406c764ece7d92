"""The multi-layer perceptron, and the perceptron."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from netkiln.specs import Mlp, Perceptron
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.networks.parts import Dense, Dropout, activation, ending


def mlp(spec: Mlp, shape: Shape, outputs: int) -> nn.Module:
    """Layers are named by their depth, so that the weights fit whatever the dropout."""
    sizes, network = [math.prod(shape), *(spec.hidden or ())], nn.Sequential(nn.Flatten(-len(shape)))
    for depth, (inputs, units) in enumerate(pairwise(sizes)):
        if depth and spec.dropout:
            network.add_module(f"dropout{depth}", Dropout(spec.dropout))
        network.add_module(f"dense{depth}", nn.Sequential(Dense(inputs, units), activation(spec.activation)))
    network.add_module("end", ending(sizes[-1], outputs, (spec.dropout or 0) * bool(spec.hidden)))
    return network


class _AgainstZero(nn.Module):
    def forward(self, score: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(score), score], dim=-1)


def perceptron(spec: Perceptron, shape: Shape, outputs: int) -> nn.Module:
    """Two classes take one unit, which fires for the second."""
    if outputs > 2:
        return mlp(Mlp(), shape, outputs)
    return nn.Sequential(mlp(Mlp(), shape, 1), _AgainstZero())
