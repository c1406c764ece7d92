"""Classification: one label for each row."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.errors import InvalidInput, quoted_list
from netkiln.protocol.tensors import Array
from netkiln.specs import Perceptron, TrainingSpec
from netkiln.v1.jobs_pb2 import JobResult
from netkiln_core.formats.labels import Labels, SpellingMatcher
from netkiln_core.scoring.metrics import label_metrics, label_result, log_loss
from netkiln_core.scoring.ranking import WEIGHTED_LOG_LOSS
from netkiln_workers.tasks import Task

# The values among which calibration chooses.
_INVERSE_TEMPERATURES = np.geomspace(0.2, 3, 28).tolist()


class _Softmax(nn.Module):
    from_data = True  # A warm start calibrates anew, and does not copy the temperature.

    def __init__(self) -> None:
        super().__init__()
        # The inverse temperature. Weights files store it under this name.
        self.sharpness = nn.Buffer(torch.ones(()))

    def forward(self, logits: Tensor) -> Tensor:
        return (logits * self.sharpness).softmax(dim=1)


class _OneHotArgmax(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        winners = logits.argmax(dim=1, keepdim=True)
        return (winners == torch.arange(logits.shape[1], device=logits.device)).float()


class Classify(Task):
    def __init__(self, labels: Labels, spec: TrainingSpec) -> None:
        self.guessing_loss = math.log(len(labels.classes))
        self.head = _Softmax()
        self._classes = labels.classes
        self._smoothing = spec.label_smoothing or 0
        self._uses_squared_error = spec.loss == "squared_error"
        self._class_weights = _class_weights(labels, spec)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        losses = self._unweighted_losses(outputs.float(), targets)
        return losses if self._class_weights is None else losses * self._class_weights[targets]

    def _unweighted_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        if not self._uses_squared_error:
            return nn.functional.cross_entropy(logits, targets, label_smoothing=self._smoothing, reduction="none")
        # The smoothed target has two parts: a share that is spread over all classes, and the rest on the true one.
        uniform_part = torch.full_like(logits, self._smoothing / logits.shape[1])
        true_class_part = torch.zeros_like(logits).scatter_(1, targets[:, None], 1 - self._smoothing)
        return (logits.softmax(dim=1) - uniform_part - true_class_part).square().sum(1)

    def calibrate(self, outputs: Array, targets: Array) -> bool:
        """Temperature scaling, which changes no label. It undoes the underconfidence that label smoothing causes.

        A model that was trained without label smoothing is left as it is.
        """
        if not self._smoothing:
            return False
        inverse_temperature = self.head.get_buffer("sharpness")
        logits = torch.from_numpy(outputs.clip(1e-30)).log() / float(inverse_temperature)
        labels = torch.from_numpy(targets)
        # Laplace's rule of succession: a few validation rows that are all right do not justify certainty.
        smoothing = 1 / (len(targets) + 2)

        def loss_at(candidate: float) -> float:
            return float(nn.functional.cross_entropy(logits * candidate, labels, label_smoothing=smoothing))

        inverse_temperature.fill_(min(_INVERSE_TEMPERATURES, key=loss_at))
        return True

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        return label_metrics(outputs, targets) | self._weighted_metrics(outputs, targets)

    def result(self, outputs: Array, targets: Array) -> JobResult:
        result = label_result(outputs, Labels(self._classes, targets), self._classes)
        result.metrics.update(self._weighted_metrics(outputs, targets))
        return result

    def _weighted_metrics(self, outputs: Array, targets: Array) -> dict[str, float]:
        if self._class_weights is None:
            return {}
        return {WEIGHTED_LOG_LOSS: log_loss(outputs, targets, self._class_weights.cpu().numpy())}

    def row_errors(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(outputs.argmax(axis=1) != targets, float)


class ClassifyByPerceptronRule(Classify):
    """After a mistake, the input is added to the true class's weights and subtracted from the predicted class's."""

    def __init__(self, labels: Labels, spec: TrainingSpec) -> None:
        super().__init__(labels, spec)
        self.guessing_loss = math.inf  # This loss has the scale of the inputs, so no value of it shows divergence.
        self.head = _OneHotArgmax()

    def _unweighted_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The perceptron criterion, on which gradient descent is the perceptron's rule."""
        predicted_logits = logits.gather(1, logits.argmax(dim=1, keepdim=True))
        true_logits = logits.gather(1, targets[:, None])
        return (predicted_logits - true_logits)[:, 0]

    def calibrate(self, outputs: Array, targets: Array) -> bool:
        return False


def classifier(labels: Labels, spec: TrainingSpec) -> Task:
    if isinstance(spec.network, Perceptron):
        return ClassifyByPerceptronRule(labels, spec)
    return Classify(labels, spec)


def _class_weights(labels: Labels, spec: TrainingSpec) -> Tensor | None:
    """A weight for each class. They average 1 over the rows, so that they do not change the learning rate."""
    if not spec.class_weights:
        return None
    counts = np.bincount(labels.codes, minlength=len(labels.classes))
    weights = 1 / counts.clip(1) if spec.class_weights.balanced else np.ones(len(counts))
    matcher = SpellingMatcher(labels.classes)
    for label, factor in spec.class_weights.labels.items():
        position = matcher.position(label)
        if position < 0:
            raise InvalidInput(
                "BAD_SPEC", f"spec.class_weights names {label!r}, but the labels are {quoted_list(labels.classes)}."
            )
        weights[position] *= factor
    normalised = weights * counts.sum() / (weights @ counts)
    return torch.tensor(normalised, dtype=torch.float32, device=spec.device)
