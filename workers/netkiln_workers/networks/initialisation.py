"""The spec's `initialisation`, which replaces each layer's default initial weights."""

import torch
from torch import nn

from netkiln.specs import TrainingSpec

_DEFAULT_RANGE = 0.1


@torch.no_grad()
def initialise(network: nn.Module, spec: TrainingSpec) -> None:
    """Normalisation layers are left alone, with their scale of 1 and their shift of 0."""
    method = spec.initialisation or ("uniform" if spec.initial_range else "default")
    if method == "default":
        return
    initial_range = spec.initial_range or _DEFAULT_RANGE
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            continue
        for name, weights in module.named_parameters(recurse=False):
            is_bias = not name.startswith("weight")
            if method == "uniform":
                weights.uniform_(-initial_range, initial_range)
            elif method == "normal":
                weights.normal_(0, initial_range)
            elif method == "zeros" or is_bias:
                weights.zero_()
            else:
                # A layer whose weights are not laid out as [outputs, inputs, ...] states its own fan-in.
                fan_in = getattr(module, "fan_in", weights[0].numel())
                fan_out = weights.numel() / weights.shape[1]
                variance = 2 / fan_in if method == "he" else 2 / (fan_in + fan_out)
                weights.normal_(0, variance**0.5)
        if isinstance(module, nn.Embedding) and module.padding_idx is not None:
            module.weight[module.padding_idx] = 0
