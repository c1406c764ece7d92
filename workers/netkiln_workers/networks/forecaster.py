"""The network that forecasts a series."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.parts import ending
from netkiln_workers.networks.rnn import Stack


class Forecaster(nn.Module):
    """Takes [rows, window, values and then calendar] in float64, with NaN for gaps, and gives [rows, horizon, targets].

    Each window is scaled by its own mean and spread, so no later data is used, and a series may have any level.
    """

    def __init__(
        self, spec: Rnn, shape: tuple[int, int], values: int, horizon: int, levels: Tensor, lone: bool
    ) -> None:
        """`levels` is each target's mean and spread in the training rows, and `lone` says that they are one series'."""
        super().__init__()
        (window, width), self.values, self.targets, self.horizon = shape, values, levels.shape[1], horizon
        self.levels = nn.Buffer(levels)
        self.stack = Stack(spec, width + values + self.targets)
        self.scores = ending(self.stack.width, horizon * self.targets, spec.dropout or 0)
        # Most of a forecast is linear in the past values, which a recurrent network is slow to learn.
        self.linear = nn.Linear(window, horizon)
        # The pull back to what is usual for the season, which only a lone series has one level for.
        self.pull = nn.Linear(self.targets + width - values, horizon * self.targets)
        self.pull_scale = nn.Buffer(levels[1] * lone)
        for weights in (*self.linear.parameters(), *self.pull.parameters(), *self.scores.parameters()):
            nn.init.zeros_(weights)

    def forward(self, history: Tensor) -> Tensor:
        values, calendar = history[..., : self.values], history[..., self.values :]
        known = ~values.float().isnan()
        count = known.double().sum(1, keepdim=True).clamp(min=1)
        mean = torch.where(known, values, 0).sum(1, keepdim=True) / count
        centred = torch.where(known, values - mean, 0)
        spread = ((centred * centred).sum(1, keepdim=True) / count).sqrt()
        scaled = (centred / (spread + 1e-9 * mean.abs() + 1e-30)).float()
        mean, spread, past = mean[..., : self.targets], spread[..., : self.targets], scaled[..., : self.targets]
        level = ((mean - self.levels[0]) / self.levels[1]).float().clamp(-2, 2).expand_as(past)
        steps = torch.cat([scaled, known.float(), level, calendar.float()], dim=2).transpose(0, 1)
        ahead = self.scores(self.stack(steps)[-1]).view(-1, self.horizon, self.targets)
        ahead = ahead + self.linear(past.transpose(1, 2)).transpose(1, 2)
        pull = self.pull(torch.cat([level[:, -1], calendar[:, -1].float()], dim=1)).view(-1, self.horizon, self.targets)
        return mean + spread * ahead.double() + self.pull_scale * pull.double()  # type: ignore[no-any-return]
