"""Sequence to sequence: a text for each row."""

import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln_core.kinds.language.scores import per_character
from netkiln_workers.tasks.generate import Generate


class Transduce(Generate):
    """Outputs are [rows, steps, vocabulary]. Targets are [rows, steps], padded with token 0."""

    batch_axis = 0

    def __init__(self, spellings: list[bytes], smoothing: float) -> None:
        super().__init__(spellings)
        self._smoothing = smoothing

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # The decoder's outputs lie in memory with the steps first, so flattening them in that order copies nothing.
        logits = outputs.transpose(0, 1).float().flatten(0, 1)
        return nn.functional.cross_entropy(logits, targets.T.flatten(), ignore_index=0, label_smoothing=self._smoothing)

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Returns [rows, 2] of each text's log-probability and whether it is an exact match; and its characters."""
        is_token = targets > 0
        token_log_probabilities = outputs.gather(2, targets[..., None])[..., 0]
        log_probabilities = (token_log_probabilities * is_token).sum(1)
        # If each true token is the likeliest after the true ones before it, greedy decoding writes exactly that text.
        is_exact = ((outputs.argmax(2) == targets) | ~is_token).all(1)
        characters = torch.from_numpy(self._characters_by_token[targets.cpu().numpy()]) * is_token.cpu()
        return torch.stack([log_probabilities, is_exact], dim=1), characters.sum(1)

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        log_probabilities, is_exact = outputs.T
        nats = -float(log_probabilities.sum(dtype=float))
        characters = int(targets.sum())
        return {"exact_match": float(is_exact.mean()), **per_character(nats, max(1, characters))}
