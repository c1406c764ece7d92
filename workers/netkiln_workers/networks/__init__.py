"""Networks map a batch of inputs to raw outputs, and know nothing of losses or labels.

The name of an attribute that holds a parameter, a buffer or a module is a key in the weights files of stored versions.
Renaming one would break warm starts from those versions.
"""

from collections.abc import Callable
from typing import Any

from torch import nn

from netkiln.specs import Cnn, Mlp, Perceptron
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.networks.cnn import cnn
from netkiln_workers.networks.mlp import mlp, perceptron

# The networks for inputs of a fixed shape. The others need more than a shape, so recipes build them directly.
NETWORKS: dict[str, Callable[[Any, Shape, int], nn.Module]] = {"mlp": mlp, "perceptron": perceptron, "cnn": cnn}


def build_network(spec: Mlp | Perceptron | Cnn, shape: Shape, outputs: int) -> nn.Module:
    """A network from inputs of [rows, *shape] to [rows, outputs]."""
    return NETWORKS[spec.kind](spec, shape, outputs)
