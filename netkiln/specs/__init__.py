"""The training spec: the one place that holds its ranges and defaults. specs.proto mirrors it for the wire.

Where a field is None, the worker chooses its value from the size of the data and from the device.
"""

from netkiln.specs.networks import Cnn, Factors, Layer, Mlp, Perceptron, Rnn
from netkiln.specs.training import Augmentation, ClassWeights, Ensemble, TrainingSpec

__all__ = [
    "Augmentation",
    "ClassWeights",
    "Cnn",
    "Ensemble",
    "Factors",
    "Layer",
    "Mlp",
    "Perceptron",
    "Rnn",
    "TrainingSpec",
]
