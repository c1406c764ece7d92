"""Matrix factorisation with biases."""

import torch
from torch import Tensor, nn

from netkiln.specs import Factors
from netkiln_workers.networks.parts import LastHidden


class Factorisation(nn.Module):
    """Takes [rows, 2] codes of users and items. Code 0 is a new one, whose vector and bias are zero."""

    def __init__(self, spec: Factors, users: int, items: int) -> None:
        super().__init__()
        # The first column is the bias.
        self.users, self.items = (nn.Embedding(count + 1, spec.size + 1, padding_idx=0) for count in (users, items))
        for table in (self.users, self.items):
            table.weight.data *= 0.03
        self.mean = nn.Parameter(torch.zeros(1))
        self.penalties = nn.Buffer(torch.tensor([spec.bias_penalty, *[spec.penalty] * spec.size]), persistent=False)
        self.hidden = LastHidden()

    def forward(self, codes: Tensor) -> Tensor:
        """In training, each row's penalty follows its rating."""
        user, item = self.users(codes[:, 0].long()), self.items(codes[:, 1].long())
        rating = (user * item)[:, 1:].sum(1, keepdim=True) + user[:, :1] + item[:, :1] + self.mean
        if self.training:
            return torch.cat([rating, (user * user + item * item) @ self.penalties[:, None]], dim=1)
        self.hidden(torch.cat([user[:, 1:], item[:, 1:]], dim=1))
        return rating  # type: ignore[no-any-return]
