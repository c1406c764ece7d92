"""The multi-layer perceptron, and the perceptron."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from netkiln.specs import Mlp, Perceptron
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.networks.parts import Dense, Dropout, activation, output_layers


def mlp(spec: Mlp, shape: Shape, outputs: int) -> nn.Module:
    """Layers are named by their depth and not numbered, so that saved weights fit with or without dropout."""
    sizes = [math.prod(shape), *(spec.hidden or ())]
    dropout = spec.dropout if spec.dropout and spec.hidden else 0  # Only hidden units are dropped, never inputs.
    network = nn.Sequential(nn.Flatten(start_dim=-len(shape)))
    for depth, (inputs, units) in enumerate(pairwise(sizes)):
        if depth > 0 and dropout:
            network.add_module(f"dropout{depth}", Dropout(dropout))
        network.add_module(f"dense{depth}", nn.Sequential(Dense(inputs, units), activation(spec.activation)))
    network.add_module("end", output_layers(sizes[-1], outputs, dropout))
    return network


class _TwoLogits(nn.Module):
    """Makes one unit's output the logit of the second class, beside a logit of 0 for the first."""

    def forward(self, logit: Tensor) -> Tensor:
        return torch.cat([torch.zeros_like(logit), logit], dim=-1)


def perceptron(spec: Perceptron, shape: Shape, outputs: int) -> nn.Module:
    """One linear unit for each class; but for two classes a single unit, which fires for the second."""
    if outputs > 2:
        return mlp(Mlp(), shape, outputs)
    return nn.Sequential(mlp(Mlp(), shape, 1), _TwoLogits())
