"""What `predict` returns."""

from typing import NamedTuple

from netkiln.v1.predictions_pb2 import PredictResponse


class Prediction(NamedTuple):
    label: str
    probabilities: dict[str, float]

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]


class Predictions(list[Prediction]):
    """One prediction for each input, in order, all from the one version named here."""

    model = ""
    version = 0

    @property
    def labels(self) -> list[str]:
        return [prediction.label for prediction in self]

    def add(self, reply: PredictResponse) -> None:
        self.model, self.version, classes = reply.model, reply.version, list(reply.classes)
        self.extend(
            Prediction(one.label, dict(zip(classes, one.probabilities, strict=True))) for one in reply.predictions
        )
