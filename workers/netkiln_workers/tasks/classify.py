"""One label for each row."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.errors import InvalidInput, listing
from netkiln.protocol.tensors import Array
from netkiln.specs import TrainingSpec
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.labels import Labels, Matcher
from netkiln_core.scoring.metrics import label_metrics, label_result, log_loss
from netkiln_core.scoring.ranking import WEIGHTED_LOG_LOSS
from netkiln_workers.tasks import Task


class _Probabilities(nn.Module):
    from_data = True

    def __init__(self) -> None:
        super().__init__()
        self.sharpness = nn.Buffer(torch.ones(()))

    def forward(self, scores: Tensor) -> Tensor:
        return (scores * self.sharpness).softmax(dim=1)


class _Threshold(nn.Module):
    def forward(self, scores: Tensor) -> Tensor:
        return (scores.argmax(dim=1, keepdim=True) == torch.arange(scores.shape[1], device=scores.device)).float()


class Classify(Task):
    def __init__(self, labels: Labels, spec: TrainingSpec) -> None:
        self._classes, self._smoothing = labels.classes, spec.label_smoothing or 0
        self._squared = spec.loss == "squared_error"
        self.guessing_loss, self.head = math.log(len(labels.classes)), _Probabilities()
        # Squared error, class weights and textbook models are left as they were trained.
        self._calibrates = bool(self._smoothing)
        self._weights = _class_weights(labels, spec)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = self._unweighted(outputs.float(), targets)
        return losses if self._weights is None else losses * self._weights[targets]

    def _unweighted(self, scores: Tensor, targets: Tensor) -> Tensor:
        if not self._squared:
            return nn.functional.cross_entropy(scores, targets, label_smoothing=self._smoothing, reduction="none")
        wanted = torch.full_like(scores, self._smoothing / scores.shape[1])
        peak = torch.zeros_like(scores).scatter_(1, targets[:, None], 1 - self._smoothing)
        return (scores.softmax(dim=1) - wanted - peak).square().sum(1)

    def calibrate(self, outputs: Array, targets: Array) -> bool:
        """Label smoothing leaves a model less sure than it is right. This scales its scores, and changes no label."""
        if not self._calibrates:
            return False
        sharpness = self.head.get_buffer("sharpness")
        scores = torch.from_numpy(outputs.clip(1e-30)).log() / float(sharpness)
        doubt = 1 / (len(targets) + 2)  # A few rows, all of them right, do not prove certainty.
        wanted, factors = torch.from_numpy(targets), np.geomspace(0.2, 3, 28).tolist()
        sharpness.fill_(
            min(
                factors, key=lambda one: float(nn.functional.cross_entropy(scores * one, wanted, label_smoothing=doubt))
            )
        )
        return True

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return label_metrics(outputs, targets) | self._weighted_metrics(outputs, targets)

    def _weighted_metrics(self, outputs: Array, targets: Array) -> dict[str, float]:
        if self._weights is None:
            return {}
        return {WEIGHTED_LOG_LOSS: log_loss(outputs, targets, self._weights.cpu().numpy())}

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(outputs.argmax(axis=1) != targets, float)

    def result(self, outputs: Array, targets: Array) -> JobResult:
        result = label_result(outputs, Labels(self._classes, targets), self._classes)
        result.metrics.update(self._weighted_metrics(outputs, targets))
        return result


class Perceive(Classify):
    """The perceptron's rule: after a mistake, add the input to the right unit and take it from the one that fired."""

    def __init__(self, labels: Labels, spec: TrainingSpec) -> None:
        super().__init__(labels, spec)
        self.guessing_loss, self.head, self._calibrates = math.inf, _Threshold(), False

    def _unweighted(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Gradient descent on this is that rule."""
        return (scores.gather(1, scores.argmax(dim=1, keepdim=True)) - scores.gather(1, targets[:, None]))[:, 0]


def classifier(labels: Labels, spec: TrainingSpec) -> Task:
    return (Perceive if spec.network and spec.network.kind == "perceptron" else Classify)(labels, spec)


def _class_weights(labels: Labels, spec: TrainingSpec) -> Tensor | None:
    """They average 1 over the rows, so that they do not change the learning rate."""
    if not spec.class_weights:
        return None
    counts, classes = np.bincount(labels.codes, minlength=len(labels.classes)), Matcher(labels.classes)
    weights = 1 / counts.clip(1) if spec.class_weights.balanced else np.ones(len(counts))
    for label, factor in spec.class_weights.labels.items():
        if classes.position(label) < 0:
            raise InvalidInput(
                "BAD_SPEC", f"spec.class_weights names {label!r}, but the labels are {listing(labels.classes)}."
            )
        weights[classes.position(label)] *= factor
    return torch.tensor(weights * counts.sum() / (weights @ counts), dtype=torch.float32, device=spec.device)
