"""One label for each row."""

import math

import numpy as np
from torch import Tensor, nn

from netkiln.specs import TrainingSpec
from netkiln.tensors import Array


class Classify:
    output_name = "probabilities"

    def __init__(self, spec: TrainingSpec, classes: int) -> None:
        self.outputs = classes
        self.guessing_loss = math.log(classes)
        self._smoothing = spec.label_smoothing

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, targets, label_smoothing=self._smoothing)

    def head(self) -> nn.Module:
        return nn.Softmax(dim=1)

    def score(self, outputs: Array, targets: Array) -> dict[str, float]:
        """A target of -1 is a label that the model does not know: a mistake, but without a probability."""
        known = np.flatnonzero(targets >= 0)
        return {
            "accuracy": float(np.mean(outputs.argmax(axis=1) == targets)),
            "log_loss": float(-np.log(outputs[known, targets[known]].clip(1e-15)).mean()),
        }
