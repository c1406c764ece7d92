"""Networks map a batch of inputs to raw outputs, and know nothing of losses or labels."""

from collections.abc import Callable
from typing import Any

from torch import nn

from netkiln.specs import Cnn, Mlp, Perceptron
from netkiln_core.sizing.layouts import Shape
from netkiln_workers.networks.cnn import cnn
from netkiln_workers.networks.mlp import mlp, perceptron

# For images and tables. The recurrent networks in rnn.py each fit one kind of problem, which builds them.
NETWORKS: dict[str, Callable[[Any, Shape, int], nn.Module]] = {"mlp": mlp, "perceptron": perceptron, "cnn": cnn}


def build_network(spec: Mlp | Perceptron | Cnn, shape: Shape, outputs: int) -> nn.Module:
    return NETWORKS[spec.kind](spec, shape, outputs)
