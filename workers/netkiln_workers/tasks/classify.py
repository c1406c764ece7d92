"""One label for each row."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array


class _Probabilities(nn.Module):
    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = nn.Buffer(torch.tensor(sharpness))

    def forward(self, scores: Tensor) -> Tensor:
        return (scores * self.sharpness).softmax(dim=1)


class Classify:
    output_name = "probabilities"

    def __init__(self, spec: TrainingSpec, classes: int) -> None:
        self.outputs = classes
        self.guessing_loss = math.log(classes)
        self._smoothing = spec.label_smoothing
        self._sharpness = 1.0

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, targets, label_smoothing=self._smoothing)

    def head(self) -> nn.Module:
        return _Probabilities(self._sharpness)

    def calibrate(self, outputs: Array, targets: Array) -> None:
        """Label smoothing leaves a model less sure than it is right. This scales its scores, and changes no label."""
        scores = torch.from_numpy(outputs.clip(1e-30)).log()
        doubt = 1 / (len(targets) + 2)  # A few rows, all of them right, do not prove certainty.
        losses = {
            sharpness: nn.functional.cross_entropy(scores * sharpness, torch.from_numpy(targets), label_smoothing=doubt)
            for sharpness in np.geomspace(0.5, 3, 19).tolist()
        }
        self._sharpness *= min(losses, key=lambda sharpness: float(losses[sharpness]))

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """A target of -1 is a label that the model does not know: a mistake, but without a probability."""
        known = np.flatnonzero(targets >= 0)
        return {
            "accuracy": float(np.mean(outputs.argmax(axis=1) == targets)),
            "log_loss": float(-np.log(outputs[known, targets[known]].clip(1e-15)).mean()),
        }
