import math

import numpy as np
import pytest

from netkiln_core.scoring.metrics import regression_metrics
from netkiln_core.scoring.ranking import validation_loss


@pytest.mark.parametrize(
    ("better", "worse"),
    [
        ({"accuracy": 0.8, "log_loss": 0.4}, {"accuracy": 0.9, "log_loss": 0.5}),
        ({"log_loss": 0.5, "weighted_log_loss": 0.6}, {"log_loss": 0.4, "weighted_log_loss": 0.7}),
        ({"nats_per_char": 1.2}, {"nats_per_char": 1.3}),
        ({"rmse": 2}, {"rmse": 3}),
        ({"log_loss": 30}, {"log_loss": math.nan}),
    ],
)
def test_the_better_model_has_the_lower_loss(better, worse):
    assert validation_loss(better) < validation_loss(worse)


def test_a_target_in_large_units_does_not_drown_out_the_others():
    targets = np.array([[0.0, 0], [1, 1000]])
    near_on_both = regression_metrics(targets + np.array([0.01, 20]), targets)
    lost_on_the_first = regression_metrics(targets + np.array([1, 10]), targets)
    assert near_on_both["rmse"] > lost_on_the_first["rmse"]
    assert validation_loss(near_on_both) < validation_loss(lost_on_the_first)
