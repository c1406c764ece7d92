"""Layers that several networks share. Each also works with a leading axis for the members of a stack."""

import math

import torch
from torch import Tensor, nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "softplus": nn.Softplus, "gelu": nn.GELU}
# On a CPU, a layer with fewer weights than this takes longer to set up in bf16 than to run in fp32.
_MIN_BF16_WEIGHTS = 16_384


def activation(name: str) -> nn.Module:
    return nn.ReLU(inplace=True) if name == "relu" else ACTIVATIONS[name]()


class LastHidden(nn.Identity):
    """Marks a network's embedding: the exporter makes whatever passes through this layer an extra output."""


class Dense(nn.Linear):
    """A linear layer that can be stacked."""

    def forward(self, inputs: Tensor) -> Tensor:
        is_stacked = self.weight.ndim == 3
        if is_stacked:
            return torch.baddbmm(self.bias[:, None], inputs, self.weight.transpose(1, 2))
        if self.weight.numel() < _MIN_BF16_WEIGHTS and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return super().forward(inputs.float())
        return super().forward(inputs)


class Readout(Dense):
    """The output layer. A warm start copies its weights only if the outputs mean the same as before."""


class Dropout(nn.Dropout):
    """Dropout that is quicker on a CPU, where drawing a random number for each unit takes longer than a dense layer."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training or self.p == 0 or inputs.is_cuda:
            return super().forward(inputs)
        # Each random 64-bit integer is cut into four 16-bit ones, which are uniform from -2**15 to 2**15.
        units = inputs.numel()
        random_int64 = torch.empty(math.ceil(units / 4), dtype=torch.int64).random_(-(2**63), None)
        random_int16 = random_int64.view(torch.int16)[:units].view(inputs.shape)
        is_kept = random_int16 >= int(self.p * 2**16) - 2**15
        return inputs * is_kept.to(inputs.dtype).mul_(1 / (1 - self.p))


def output_layers(features: int, outputs: int, dropout: float) -> nn.Module:
    """The end of a network. Without dropout an identity takes its place, so the weights' names stay the same."""
    return nn.Sequential(LastHidden(), Dropout(dropout) if dropout else nn.Identity(), Readout(features, outputs))
