"""The network that gives one answer for a whole text."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.parts import ending
from netkiln_workers.networks.rnn import Stack


class TextReader(nn.Module):
    """Pools the stack's outputs over each text."""

    def __init__(self, spec: Rnn, tokens: int, outputs: int) -> None:
        super().__init__()
        assert spec.embedding
        self.embedding = nn.Embedding(tokens, spec.embedding, padding_idx=0)
        self.embedding.weight.data *= 0.1  # A rare token's vector barely moves, so it should start near nothing.
        self.stack = Stack(spec, spec.embedding)
        self.drop_tokens, self.drop_features = (
            nn.Dropout1d((spec.dropout or 0) / 2),
            nn.Dropout((spec.dropout or 0) / 2),
        )
        self.scores = ending(2 * self.stack.width, outputs, spec.dropout or 0)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.transpose(0, 1)
        places = torch.arange(tokens.shape[0], device=tokens.device)[:, None]
        lengths = ((tokens > 0) * places).amax(0) + 1  # An empty text is one token of padding.
        vectors = self.embedding(tokens)
        outputs = self.stack(self.drop_features(self.drop_tokens(vectors)) if self.training else vectors, lengths)
        inside = (places < lengths)[..., None]
        mean = (outputs * inside).sum(0) / lengths[:, None]
        return self.scores(torch.cat([outputs.masked_fill(~inside, -1).amax(0), mean], dim=1))  # type: ignore[no-any-return]
