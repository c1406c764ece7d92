"""The one rule that says which of two models is better, for early stopping and for ranking a sweep's trials."""

import math
from collections.abc import Mapping

WEIGHTED_LOG_LOSS = "weighted_log_loss"
"""The metric that a classifier reports, besides its log loss, if it is trained with class weights."""


def validation_loss(metrics: Mapping[str, float], *, weighted: bool = True) -> float:
    """The figure by which models are compared on the same rows. Lower is better, and a diverged model's is infinite.

    It is the first of these that `metrics` has:

    1. The weighted log loss. Pass `weighted=False` if the models differ in their class weights, since each one's
       figure is then on a scale of its own.
    2. The log loss. Unlike accuracy, it seldom ties, and one borderline row cannot swing it.
    3. The nats per character.
    4. 1 - R², which is the mean squared error as a share of the target's variance. With one target it orders models
       as RMSE does; with several, the one with the largest unit does not drown out the others.
    5. The RMSE, which is all there is if no target varies.
    """
    if weighted and WEIGHTED_LOG_LOSS in metrics:
        loss = metrics[WEIGHTED_LOG_LOSS]
    elif "log_loss" in metrics:
        loss = metrics["log_loss"]
    elif "nats_per_char" in metrics:
        loss = metrics["nats_per_char"]
    elif "r2" in metrics:
        loss = 1 - metrics["r2"]
    elif "rmse" in metrics:
        loss = metrics["rmse"]
    else:
        raise ValueError(f"Models cannot be ranked by these metrics: {sorted(metrics)}.")
    return loss if math.isfinite(loss) else math.inf
