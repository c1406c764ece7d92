"""What `predict` returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from netkiln.v1.predictions_pb2 import PredictResponse, Tensor


class Prediction(NamedTuple):
    label: str
    probabilities: dict[str, float]

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]


class Predictions(list[Prediction]):
    """One prediction for each input, in order, all from the one version named here.

    An imported model gives no predictions, but `outputs`.
    """

    model = ""
    version = 0
    _tensors: tuple[Sequence[Tensor], ...] = ()

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """An imported model's outputs, as NumPy arrays by name."""
        import numpy as np

        from netkiln.tensors import from_bytes

        outputs = {}
        for pieces in zip(*self._tensors, strict=True):
            arrays = [from_bytes(piece.data, piece.datatype, piece.shape) for piece in pieces]
            outputs[pieces[0].name] = np.concatenate(arrays) if len(arrays) > 1 else arrays[0].copy()
        return outputs

    @property
    def labels(self) -> list[str]:
        return [prediction.label for prediction in self]

    def add(self, reply: PredictResponse) -> None:
        self.model, self.version, classes = reply.model, reply.version, reply.classes[:]
        self._tensors += (reply.tensors,)
        self.extend(
            Prediction(one.label, dict(zip(classes, one.probabilities[:], strict=True))) for one in reply.predictions
        )
