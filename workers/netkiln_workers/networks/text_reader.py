"""The network that gives one answer for a whole text."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.parts import output_layers
from netkiln_workers.networks.rnn import RecurrentLayers


class TextReader(nn.Module):
    """Recurrent layers, whose outputs are pooled over each text by both their maximum and their mean."""

    def __init__(self, spec: Rnn, tokens: int, outputs: int) -> None:
        """`tokens` is the size of the vocabulary."""
        super().__init__()
        assert spec.embedding
        dropout = spec.dropout or 0
        self.embedding = nn.Embedding(tokens, spec.embedding, padding_idx=0)
        self.embedding.weight.data *= 0.1  # A rare token's vector barely moves in training, so it should start near 0.
        self.stack = RecurrentLayers(spec, spec.embedding)
        self.drop_tokens = nn.Dropout1d(dropout / 2)
        self.drop_features = nn.Dropout(dropout / 2)
        self.scores = output_layers(2 * self.stack.width, outputs, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        """Takes [rows, steps] tokens, padded at the end with 0."""
        tokens = tokens.transpose(0, 1)
        positions = torch.arange(tokens.shape[0], device=tokens.device)[:, None]
        lengths = ((tokens > 0) * positions).amax(0) + 1  # An empty text counts as one token of padding.
        vectors = self.embedding(tokens)
        if self.training:
            vectors = self.drop_features(self.drop_tokens(vectors))
        outputs = self.stack(vectors, lengths)

        mask = (positions < lengths)[..., None]
        mean = (outputs * mask).sum(0) / lengths[:, None]
        maximum = outputs.masked_fill(~mask, -1).amax(0)  # No recurrent layer's output is below -1.
        answers: Tensor = self.scores(torch.cat([maximum, mean], dim=1))
        return answers
