"""The next token."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln_workers.tasks import Task


def per_character(nats: float, characters: int) -> dict[str, float]:
    """Per character and not per token, so that models with different vocabularies can be compared."""
    return {"nats_per_char": nats / characters, "bits_per_char": nats / characters / math.log(2)}


class Generate(Task):
    head = nn.LogSoftmax(dim=-1)
    batch_axis = 1

    def __init__(self, spellings: list[bytes]) -> None:
        self.guessing_loss = math.log(len(spellings))
        # A character is counted in the token that holds its first byte.
        self._characters = np.array([1, *(sum(byte & 0xC0 != 0x80 for byte in one) for one in spellings[1:])])

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs.float().flatten(0, 1), targets.flatten())

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return torch.gather(outputs, 2, targets[..., None]).flatten(), targets.flatten()

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return per_character(-float(outputs.sum(dtype=float)), max(1, int(self._characters[targets].sum())))
