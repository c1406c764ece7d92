"""Networks map a batch of inputs to raw outputs, and know nothing of losses or labels."""

from collections.abc import Callable
from typing import Any

from torch import nn

from netkiln.costs import Shape
from netkiln.specs import Cnn, Mlp
from netkiln_workers.networks.cnn import cnn
from netkiln_workers.networks.mlp import mlp

# For images. The recurrent networks in rnn.py each fit one kind of problem, which builds them.
NETWORKS: dict[str, Callable[[Any, Shape, int], nn.Module]] = {"mlp": mlp, "cnn": cnn}


def build_network(spec: Mlp | Cnn, shape: Shape, outputs: int) -> nn.Module:
    return NETWORKS[spec.kind](spec, shape, outputs)
