"""The training spec: the one place that holds its ranges and defaults. specs.proto mirrors it for the wire.

A field that is None is chosen by the worker, from the data's size and the device.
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
