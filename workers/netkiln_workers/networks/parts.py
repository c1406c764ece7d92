"""Layers that several networks share. Each also works with a leading axis of members, as `stacking` needs."""

import torch
from torch import Tensor, nn

_FEW_WEIGHTS = 16_384  # On a CPU, a smaller layer takes longer to set up in bf16 than to run in fp32.
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "softplus": nn.Softplus, "gelu": nn.GELU}


def activation(name: str) -> nn.Module:
    return nn.ReLU(inplace=True) if name == "relu" else ACTIVATIONS[name]()


class LastHidden(nn.Identity):
    """Marks what a model gives as its embedding."""


class Dense(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.ndim == 2 and self.weight.numel() < _FEW_WEIGHTS and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return super().forward(inputs.float())
        if self.weight.ndim == 2:
            return super().forward(inputs)
        return torch.baddbmm(self.bias[:, None], inputs, self.weight.transpose(1, 2))


class Readout(Dense):
    """The layer that gives the outputs. A job that starts from a version with other outputs does not take it over."""


class Dropout(nn.Dropout):
    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p) or inputs.is_cuda:
            return super().forward(inputs)
        # On a CPU, drawing a number for each unit took longer than the layer. One draw here serves four.
        bits = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: inputs.numel()].view(inputs.shape) >= int(self.p * 2**16) - 2**15
        return inputs * kept.to(inputs.dtype).mul_(1 / (1 - self.p))


def ending(features: int, outputs: int, dropout: float) -> nn.Module:
    return nn.Sequential(LastHidden(), Dropout(dropout) if dropout else nn.Identity(), Readout(features, outputs))
