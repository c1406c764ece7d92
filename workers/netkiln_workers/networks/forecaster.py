"""The network that forecasts a series."""

import torch
from torch import Tensor, nn

from netkiln.specs import Rnn
from netkiln_workers.networks.parts import output_layers
from netkiln_workers.networks.rnn import RecurrentLayers


class Forecaster(nn.Module):
    """Maps a history of [rows, window, columns] in float64 to a forecast of [rows, horizon, targets].

    The history's columns are the targets, then any other values, and then the calendar's features. A gap is NaN.

    Each window is standardised by its own mean and standard deviation, so no later data is used and a series may have
    any level. The forecast is the sum of three parts: a recurrent network's, a linear autoregression, and a reversion
    to the seasonal mean.
    """

    def __init__(
        self, spec: Rnn, shape: tuple[int, int], values: int, horizon: int, levels: Tensor, lone: bool
    ) -> None:
        """`shape` is the window and the number of columns, of which the first `values` are not the calendar's.

        `levels` is [2, targets]: each target's mean and standard deviation in the training rows. `lone` says that those
        rows are of a single series.
        """
        super().__init__()
        window, columns = shape
        calendar_columns = columns - values
        self.value_count = values
        self.target_count = targets = levels.shape[1]
        self.horizon = horizon
        self.levels = nn.Buffer(levels)
        # Besides the columns, each step has a flag for each value that is known, and each target's level.
        self.stack = RecurrentLayers(spec, columns + values + targets)
        self.scores = output_layers(self.stack.width, horizon * targets, spec.dropout or 0)
        # `linear` is the autoregression. Most of a forecast is linear in the past, which an RNN is slow to learn.
        self.linear = nn.Linear(window, horizon)
        # `pull` is the reversion to the seasonal mean, in units of `pull_scale`. Several series have no common mean to
        # revert to, so for them that scale is 0.
        self.pull = nn.Linear(targets + calendar_columns, horizon * targets)
        self.pull_scale = nn.Buffer(levels[1].clone() if lone else torch.zeros_like(levels[1]))
        # Before training, the forecast is the window's mean.
        for weights in (*self.linear.parameters(), *self.pull.parameters(), *self.scores.parameters()):
            nn.init.zeros_(weights)

    def forward(self, history: Tensor) -> Tensor:
        values = history[..., : self.value_count]
        calendar = history[..., self.value_count :]
        is_known = ~values.float().isnan()
        standardised, mean, std = _standardise_windows(values, is_known)
        target_mean = mean[..., : self.target_count]
        target_std = std[..., : self.target_count]
        past_targets = standardised[..., : self.target_count]
        # Standardising hides how high the window lies among the training rows, so that is an input of its own.
        level = ((target_mean - self.levels[0]) / self.levels[1]).float().clamp(-2, 2).expand_as(past_targets)

        forecast_shape = (-1, self.horizon, self.target_count)
        steps = torch.cat([standardised, is_known.float(), level, calendar.float()], dim=2).transpose(0, 1)
        recurrent = self.scores(self.stack(steps)[-1]).view(forecast_shape)
        autoregressive = self.linear(past_targets.transpose(1, 2)).transpose(1, 2)
        reversion = self.pull(torch.cat([level[:, -1], calendar[:, -1].float()], dim=1)).view(forecast_shape)

        from_window = target_mean + target_std * (recurrent + autoregressive).double()
        forecast: Tensor = from_window + self.pull_scale * reversion.double()
        return forecast


def _standardise_windows(values: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the standardised values in float32, with 0 for gaps; and each window's mean and standard deviation."""
    count = is_known.double().sum(1, keepdim=True).clamp(min=1)
    mean = torch.where(is_known, values, 0).sum(1, keepdim=True) / count
    centred = torch.where(is_known, values - mean, 0)
    std = ((centred * centred).sum(1, keepdim=True) / count).sqrt()
    # The small terms keep a constant window from dividing by zero, and from magnifying its rounding errors.
    standardised = centred / (std + 1e-9 * mean.abs() + 1e-30)
    return standardised.float(), mean, std
