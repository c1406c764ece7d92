"""Naive Bayes over a text's tokens and pairs of tokens, added to a network's logits.

With a few thousand texts the two make different mistakes: the network sees word order, and naive Bayes remembers rare
words.
"""

import torch
from torch import Tensor, nn

# Bigrams are hashed into buckets, each with a weight for each class. These bound the table's size.
_MIN_BIGRAM_BUCKETS = 1024
_MAX_BIGRAM_WEIGHTS = 1 << 19
_COUNTING_BATCH_ROWS = 4096


class WithNaiveBayes(nn.Module):
    from_data = True  # A warm start counts the new data, and does not copy the old counts.

    def __init__(self, network: nn.Module, tokens: Tensor, labels: Tensor, vocabulary: int, classes: int) -> None:
        """Fits naive Bayes to the training rows' `tokens`, which are [rows, steps] and padded with 0."""
        super().__init__()
        self.network = network
        self.vocabulary = vocabulary
        wanted_buckets = 8 * int(tokens.count_nonzero())
        self.bigram_buckets = max(_MIN_BIGRAM_BUCKETS, min(_MAX_BIGRAM_WEIGHTS // classes, wanted_buckets))

        counts = self._document_counts(tokens, labels, classes)
        is_seen = counts.sum(1, keepdim=True) > 0
        # Smoothed in proportion to each class's share of all counts, so a rare class does not claim every rare word.
        counts += is_seen * classes * (counts.sum(0) + 1) / (counts.sum() + classes)
        log_likelihoods = (counts / counts.sum(0)).log()
        centred = log_likelihoods - log_likelihoods.mean(1, keepdim=True)
        # `evidence` is each n-gram's log-likelihood in each class, less its mean over the classes.
        self.evidence = nn.Buffer(torch.where(is_seen, centred, 0))
        # `trust` is the weight of naive Bayes beside the network. It is set after training.
        self.trust = nn.Buffer(torch.zeros(()))

    def _document_counts(self, tokens: Tensor, labels: Tensor, classes: int) -> Tensor:
        """[n-grams, classes]: in how many texts of each class each n-gram occurs."""
        counts = torch.zeros(self.vocabulary + self.bigram_buckets, classes)
        batches = zip(tokens.split(_COUNTING_BATCH_ROWS), labels.split(_COUNTING_BATCH_ROWS), strict=True)
        for batch_tokens, batch_labels in batches:
            ngrams = self._ngrams(batch_tokens.long()).sort(dim=1).values
            is_first_in_text = (ngrams > 0) & (ngrams != ngrams.roll(1, dims=1))
            ngram_labels = batch_labels[:, None].expand_as(ngrams)
            cells = (ngrams[is_first_in_text], ngram_labels[is_first_in_text])
            counts.index_put_(cells, torch.ones(()), accumulate=True)
        return counts

    def _ngrams(self, tokens: Tensor) -> Tensor:
        """Each row's tokens, and then its hashed bigrams, which are numbered after the vocabulary. Padding stays 0."""
        first, second = tokens[:, :-1], tokens[:, 1:]
        buckets = (first * 1_000_003 + second * 7919) % self.bigram_buckets
        bigrams = (buckets + self.vocabulary) * (second > 0)
        return torch.cat([tokens, bigrams], dim=1)

    def naive_bayes_logits(self, tokens: Tensor) -> Tensor:
        """The logits of naive Bayes, divided by the root of the length, since a text's tokens are not independent."""
        logits = self.evidence[self._ngrams(tokens)].sum(1)
        lengths = (tokens > 0).sum(1, keepdim=True)
        return logits / (lengths + 1).float().sqrt()

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.network(tokens)
        if self.training:  # Naive Bayes has memorised these very rows, and would leave the network nothing to learn.
            return logits
        return logits + self.trust * self.naive_bayes_logits(tokens)
