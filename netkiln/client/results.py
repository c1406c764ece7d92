"""What `predict` returns."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from netkiln.v1.predictions_pb2 import GenerateResponse, PredictResponse, Tensor, Token
from netkiln.v1.warnings_pb2 import ResultWarning


class Prediction(NamedTuple):
    """Only the fields of the model's task are set."""

    label: str | None = None
    probabilities: dict[str, float] | None = None
    value: float | None = None
    """The first target's."""
    values: dict[str, float] | None = None
    """By target, if there are several."""
    text: str | None = None
    time: str | None = None
    series: str | None = None
    items: dict[str, float] | None = None
    """A user's top items, best first, each with its predicted rating."""
    embedding: list[float] | None = None
    error: str | None = None
    """Why this row has no answer."""

    @property
    def confidence(self) -> float:
        return max((self.probabilities or {}).values())

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __repr__(self) -> str:
        return f"Prediction({', '.join(f'{name}={value!r}' for name, value in self.as_dict().items())})"


class Generation(str):
    """A continuation, without its prompt."""

    model: str
    version: int
    finish_reason: str
    """Either length or stop."""
    tokens: list[Token]
    """If log_probabilities or alternatives were asked for."""
    warnings: list[ResultWarning]

    @classmethod
    def of(cls, replies: Sequence[GenerateResponse]) -> "Generation":
        whole, last = cls("".join(reply.text for reply in replies)), replies[-1]
        whole.model, whole.version = last.model, last.version
        whole.finish_reason = GenerateResponse.FinishReason.Name(last.finish_reason).lower()
        whole.tokens = [token for reply in replies for token in reply.tokens]
        whole.warnings = list(replies[0].warnings)
        return whole

    @property
    def text(self) -> str:
        return str(self)


class Predictions(list[Prediction]):
    """One prediction for each input, in order, all from the one version named here.

    An imported model gives no predictions, but `outputs`.
    """

    model = ""
    version = 0
    _tensors: tuple[Sequence[Tensor], ...] = ()

    @cached_property
    def warnings(self) -> list[ResultWarning]:
        """What was odd about the inputs. Each has a `reason` and a `message`."""
        return []

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """An imported model's outputs, as NumPy arrays by name."""
        import numpy as np

        from netkiln.protocol.tensors import from_bytes

        outputs = {}
        for pieces in zip(*self._tensors, strict=True):
            arrays = [from_bytes(piece.data, piece.datatype, piece.shape) for piece in pieces]
            outputs[pieces[0].name] = np.concatenate(arrays) if len(arrays) > 1 else arrays[0].copy()
        return outputs

    @property
    def labels(self) -> list[str | None]:
        return [prediction.label for prediction in self]

    @property
    def values(self) -> list[float | None]:
        return [prediction.value for prediction in self]

    @property
    def embeddings(self) -> Any:
        """As a NumPy array, with NaN for a row that has an error."""
        import numpy as np

        size = max(len(prediction.embedding or ()) for prediction in self)
        return np.array([prediction.embedding or [np.nan] * size for prediction in self], np.float32)

    def with_output_rows(self) -> "Predictions":
        """Gives an imported model's rows too, each with its part of the outputs as `values`."""
        for row in zip(*self.outputs.values(), strict=True) if not self and self._tensors[0] else ():
            self.append(Prediction(values=dict(zip(self.outputs, row, strict=True))))
        return self

    def add(self, reply: PredictResponse) -> None:
        self.model, self.version, classes = reply.model, reply.version, reply.classes[:]
        self._tensors += (reply.tensors,)
        self.warnings.extend(warning for warning in reply.warnings if warning not in self.warnings)
        targets = reply.targets[:]
        for one in reply.predictions:
            embedding = one.embedding[:] or None
            if error := one.error:
                self.append(Prediction(error=error))
            elif classes:
                probabilities = dict(zip(classes, one.probabilities[:], strict=True))
                self.append(Prediction(one.label, probabilities, embedding=embedding))
            elif values := one.values[:]:
                named = dict(zip(targets, values, strict=True)) if len(targets) > 1 else None
                when: Any = {"time": one.time or None, "series": one.series or None}
                self.append(Prediction(value=values[0], values=named, embedding=embedding, **when))
            elif targets:
                self.append(Prediction(items={item.item: item.value for item in one.items}, embedding=embedding))
            else:
                self.append(Prediction(text=one.text or (None if embedding else ""), embedding=embedding))
