"""One label for each row."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.data.labels import Labels, check_some_known
from netkiln.tensors import Array
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_workers.tasks import Task


def label_metrics(outputs: Array, targets: Array) -> dict[str, float]:
    """A target of -1 is a label that the model does not know: a mistake, but without a probability."""
    known = np.flatnonzero(targets >= 0)
    return {
        "accuracy": float(np.mean(outputs.argmax(axis=1) == targets)),
        "log_loss": float(-np.log(outputs[known, targets[known]].clip(1e-15)).mean()),
    }


def label_result(outputs: Array, labels: Labels, classes: Sequence[str]) -> JobResult:
    known = set(classes)
    check_some_known(labels.classes, "The data", classes, "the model")
    unknown = {label: count for label, count in labels.counts().items() if count and label not in known}
    return JobResult(
        rows=len(outputs), metrics=label_metrics(outputs, labels.codes_in(classes)), unknown_labels=unknown
    )


class _Probabilities(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Buffer(torch.ones(()))

    def forward(self, scores: Tensor) -> Tensor:
        return (scores * self.sharpness).softmax(dim=1)


class Classify(Task):
    criterion = "log_loss"
    head: _Probabilities

    def __init__(self, smoothing: float, classes: int) -> None:
        self.guessing_loss, self.head, self._smoothing = math.log(classes), _Probabilities(), smoothing

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs.float(), targets, label_smoothing=self._smoothing)

    def calibrate(self, outputs: Array, targets: Array) -> None:
        """Label smoothing leaves a model less sure than it is right. This scales its scores, and changes no label."""
        scores = torch.from_numpy(outputs.clip(1e-30)).log()
        doubt = 1 / (len(targets) + 2)  # A few rows, all of them right, do not prove certainty.
        losses = {
            sharpness: nn.functional.cross_entropy(scores * sharpness, torch.from_numpy(targets), label_smoothing=doubt)
            for sharpness in np.geomspace(0.2, 3, 28).tolist()
        }
        self.head.sharpness.mul_(min(losses, key=lambda sharpness: float(losses[sharpness])))

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return label_metrics(outputs, targets)
