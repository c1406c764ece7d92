"""Exporting a network that is run step by step, with its state as an input and an output."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln_workers.training.export import Signature


class StepModel(nn.Module):
    """Gives the log-probabilities of the next token, and the next state."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        scores, state = self.model(*inputs)
        return scores.log_softmax(dim=2), state


def step_signature(tokens: Array, state_shape: Sequence[int]) -> Signature:
    """Its examples are stretches of `tokens`, each from a random state."""

    def example(rows: int, steps: int) -> dict[str, Array]:
        rng = np.random.default_rng(rows)
        places = rng.integers(len(tokens), size=rows) + np.arange(steps)[:, None]
        state = rng.uniform(-0.5, 0.5, tuple(state_shape)).astype(np.float32).repeat(rows, axis=1)
        return {"tokens": tokens[places % len(tokens)], "state": state}

    by_step, by_row = {0: "steps", 1: "rows"}, {1: "rows"}
    return Signature({"tokens": by_step, "state": by_row, "log_probabilities": by_step, "next_state": by_row}, example)
