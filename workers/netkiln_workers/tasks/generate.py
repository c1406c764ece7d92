"""Language modelling: the next token of a text."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln_core.kinds.language.scores import per_character
from netkiln_workers.tasks import Task


def _character_count(spelling: bytes) -> int:
    """A token may hold part of a UTF-8 character. Each character is counted in the token that has its first byte."""
    return sum(byte & 0xC0 != 0x80 for byte in spelling)


class Generate(Task):
    """Outputs are [steps, rows, vocabulary], and targets are [steps, rows]."""

    head = nn.LogSoftmax(dim=-1)
    batch_axis = 1

    def __init__(self, spellings: list[bytes]) -> None:
        """`spellings` are the bytes of each token. Token 0 stands for one unknown character."""
        self.guessing_loss = math.log(len(spellings))
        self._characters_by_token = np.array([1, *map(_character_count, spellings[1:])])

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs.float().flatten(0, 1), targets.flatten())

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Of the outputs, only the log-probability of each true token is kept."""
        return torch.gather(outputs, 2, targets[..., None]).flatten(), targets.flatten()

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        nats = -float(outputs.sum(dtype=float))
        characters = int(self._characters_by_token[targets].sum())
        return per_character(nats, max(1, characters))
