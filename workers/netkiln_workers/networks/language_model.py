"""The network that predicts a text's next token."""

from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.rnn import RecurrentLayers


class LanguageModel(nn.Module):
    def __init__(self, spec: Rnn, tokens: int) -> None:
        """`tokens` is the size of the vocabulary."""
        super().__init__()
        assert spec.embedding
        self.embedding = nn.Embedding(tokens, spec.embedding, padding_idx=0)
        self.stack = RecurrentLayers(spec, spec.embedding)
        width = self.stack.width
        self.scores = nn.Sequential(nn.LayerNorm(width), nn.Dropout(spec.dropout or 0), nn.Linear(width, tokens))

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Reads [steps, rows] tokens from `state`. Returns [steps, rows, vocabulary] logits, and the next state."""
        outputs, state = self.stack.resume(self.embedding(tokens), state)
        return self.scores(outputs), state
