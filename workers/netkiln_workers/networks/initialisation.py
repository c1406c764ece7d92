"""Initial weights other than each layer's own."""

import torch
from torch import nn

from netkiln.specs import TrainingSpec


@torch.no_grad()
def initialise(network: nn.Module, spec: TrainingSpec) -> None:
    """Normalising layers keep their start, which leaves their input as it is."""
    method, size = spec.initialisation or ("uniform" if spec.initial_range else "default"), spec.initial_range or 0.1
    for module in network.modules():
        if method == "default" or isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            continue
        for name, weights in module.named_parameters(recurse=False):
            if method == "uniform":
                weights.uniform_(-size, size)
            elif method == "normal":
                weights.normal_(0, size)
            elif method == "zeros" or not name.startswith("weight"):
                weights.zero_()
            else:
                fan_in = getattr(module, "fan_in", weights[0].numel())
                fan_out = weights.numel() / weights.shape[1]
                weights.normal_(0, (2 / (fan_in if method == "he" else fan_in + fan_out)) ** 0.5)
        if isinstance(module, nn.Embedding) and module.padding_idx is not None:
            module.weight[module.padding_idx] = 0
