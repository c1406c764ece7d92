"""Naive Bayes over a text's tokens and pairs of tokens, added to a network's scores.

With a few thousand texts the two make different mistakes: the network sees order, and the counts keep rare words.
"""

import torch
from torch import Tensor, nn

_MAX_WEIGHTS = 1 << 19


class WithCounts(nn.Module):
    from_data = True

    def __init__(self, network: nn.Module, tokens: Tensor, labels: Tensor, vocabulary: int, classes: int) -> None:
        """Counts the training rows' `tokens`."""
        super().__init__()
        self.network, self.vocabulary = network, vocabulary
        self.pairs = max(1024, min(_MAX_WEIGHTS // classes, 8 * int(tokens.count_nonzero())))
        counts = torch.zeros(vocabulary + self.pairs, classes)
        for rows, row_labels in zip(tokens.split(4096), labels.split(4096), strict=True):
            grams = self._grams(rows.long()).sort(dim=1).values
            first = (grams > 0) & (grams != grams.roll(1, dims=1))  # Once for each text.
            counts.index_put_(
                (grams[first], row_labels[:, None].expand_as(grams)[first]), torch.ones(()), accumulate=True
            )
        seen = counts.sum(1, keepdim=True) > 0
        # Smoothed in proportion to each class's share, so that a rare class does not claim every rare word.
        counts += seen * classes * (counts.sum(0) + 1) / (counts.sum() + classes)
        log_probabilities = (counts / counts.sum(0)).log()
        self.evidence = nn.Buffer(torch.where(seen, log_probabilities - log_probabilities.mean(1, keepdim=True), 0))
        self.trust = nn.Buffer(torch.zeros(()))

    def _grams(self, tokens: Tensor) -> Tensor:
        before, after = tokens[:, :-1], tokens[:, 1:]
        pairs = ((before * 1_000_003 + after * 7919) % self.pairs + self.vocabulary) * (after > 0)
        return torch.cat([tokens, pairs], dim=1)

    def counted(self, tokens: Tensor) -> Tensor:
        """Over the root of the length, since a long text's tokens are far from independent."""
        return self.evidence[self._grams(tokens)].sum(1) / ((tokens > 0).sum(1, keepdim=True) + 1).float().sqrt()

    def forward(self, tokens: Tensor) -> Tensor:
        """The network trains alone: beside counts of the very same rows it would have nothing left to learn."""
        scores: Tensor = self.network(tokens)
        return scores if self.training else scores + self.trust * self.counted(tokens)
