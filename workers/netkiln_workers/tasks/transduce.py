"""A text for each row."""

import torch
from torch import Tensor, nn

from netkiln.protocol.tensors import Array
from netkiln_workers.tasks.generate import Generate, per_character


class Transduce(Generate):
    """Targets are [rows, steps], padded with 0."""

    batch_axis = 0

    def __init__(self, spellings: list[bytes], smoothing: float) -> None:
        super().__init__(spellings)
        self._smoothing = smoothing

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        scores = outputs.transpose(0, 1).float().flatten(0, 1)  # As they lie in memory.
        return nn.functional.cross_entropy(scores, targets.T.flatten(), ignore_index=0, label_smoothing=self._smoothing)

    def for_scoring(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """If each token is the likeliest after the right ones, greedy decoding gives the whole text."""
        log_probabilities = (outputs.gather(2, targets[..., None])[..., 0] * (targets > 0)).sum(1)
        exact = ((outputs.argmax(2) == targets) | (targets == 0)).all(1)
        characters = torch.from_numpy(self._characters[targets.cpu().numpy()]) * (targets > 0).cpu()
        return torch.stack([log_probabilities, exact], dim=1), characters.sum(1)

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        nats = -float(outputs[:, 0].sum(dtype=float))
        return {"exact_match": float(outputs[:, 1].mean()), **per_character(nats, max(1, int(targets.sum())))}
