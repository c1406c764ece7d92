"""Matrix factorisation with biases."""

import torch
from torch import Tensor, nn

from netkiln.specs import Factors
from netkiln_workers.networks.parts import LastHidden


class Factorisation(nn.Module):
    """Takes [rows, 2] codes of a user and an item. Code 0 is an unknown one, whose vector and bias are zero."""

    def __init__(self, spec: Factors, users: int, items: int) -> None:
        super().__init__()
        # In both tables, the first column is the bias and the others are the factors.
        self.users = nn.Embedding(users + 1, 1 + spec.size, padding_idx=0)
        self.items = nn.Embedding(items + 1, 1 + spec.size, padding_idx=0)
        self.users.weight.data *= 0.03
        self.items.weight.data *= 0.03
        self.mean = nn.Parameter(torch.zeros(1))
        penalty_by_column = [spec.bias_penalty] + [spec.penalty] * spec.size
        self.penalties = nn.Buffer(torch.tensor(penalty_by_column), persistent=False)
        self.hidden = LastHidden()

    def forward(self, codes: Tensor) -> Tensor:
        """Returns [rows, 1] ratings. In training, a second column holds each row's L2 penalty."""
        user = self.users(codes[:, 0].long())
        item = self.items(codes[:, 1].long())
        interaction = (user * item)[:, 1:].sum(1, keepdim=True)
        rating: Tensor = interaction + user[:, :1] + item[:, :1] + self.mean
        if self.training:
            penalty = (user * user + item * item) @ self.penalties[:, None]
            return torch.cat([rating, penalty], dim=1)
        self.hidden(torch.cat([user[:, 1:], item[:, 1:]], dim=1))  # Marks the factors as the row's embedding.
        return rating
