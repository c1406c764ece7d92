"""What `predict` and `generate` return."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from netkiln.v1.predictions_pb2 import GenerateResponse, PredictResponse, Tensor, Token
from netkiln.v1.warnings_pb2 import ResultWarning


class Prediction(NamedTuple):
    """The answer for one row. Fields that do not apply to the model's task are None."""

    label: str | None = None
    probabilities: dict[str, float] | None = None
    value: float | None = None
    """The predicted number. If there are several targets, it is the first target's."""
    values: dict[str, float] | None = None
    """The predicted number for each target, if there are several."""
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
        """The probability of the likeliest class."""
        return max((self.probabilities or {}).values())

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.as_dict().items())
        return f"Prediction({fields})"


class Generation(str):
    """The generated text, without its prompt. It is a string with a few more attributes."""

    model: str
    version: int
    finish_reason: str
    """Why the text ended: "length" or "stop"."""
    tokens: list[Token]
    """The generated tokens. Empty unless `log_probabilities` or `alternatives` was asked for."""
    warnings: list[ResultWarning]

    @classmethod
    def from_replies(cls, replies: Sequence[GenerateResponse]) -> "Generation":
        generation = cls("".join(reply.text for reply in replies))
        last_reply = replies[-1]
        generation.model = last_reply.model
        generation.version = last_reply.version
        generation.finish_reason = GenerateResponse.FinishReason.Name(last_reply.finish_reason).lower()
        generation.tokens = [token for reply in replies for token in reply.tokens]
        generation.warnings = list(replies[0].warnings)
        return generation

    @property
    def text(self) -> str:
        return str(self)


class Predictions(list[Prediction]):
    """One prediction for each input, in order. All come from the version that `model` and `version` name.

    For an imported model the list is empty, and the results are in `outputs`.
    """

    model = ""
    version = 0
    _tensors_by_reply: tuple[Sequence[Tensor], ...] = ()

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
        for tensors in zip(*self._tensors_by_reply, strict=True):  # One output's tensor from each reply.
            arrays = [from_bytes(tensor.data, tensor.datatype, tensor.shape) for tensor in tensors]
            # A lone array is copied, because it is a read-only view of the reply's bytes.
            outputs[tensors[0].name] = np.concatenate(arrays) if len(arrays) > 1 else arrays[0].copy()
        return outputs

    @property
    def labels(self) -> list[str | None]:
        return [prediction.label for prediction in self]

    @property
    def values(self) -> list[float | None]:
        return [prediction.value for prediction in self]

    @property
    def embeddings(self) -> Any:
        """The embeddings as a NumPy array of [rows, size]. A row that has an error is all NaN."""
        import numpy as np

        size = max(len(prediction.embedding or ()) for prediction in self)
        return np.array([prediction.embedding or [np.nan] * size for prediction in self], np.float32)

    def with_output_rows(self) -> "Predictions":
        """For an imported model, appends a prediction for each row of `outputs`, with that row as its `values`."""
        has_only_tensors = not self and self._tensors_by_reply[0]
        if has_only_tensors:
            for row in zip(*self.outputs.values(), strict=True):
                self.append(Prediction(values=dict(zip(self.outputs, row, strict=True))))
        return self

    def add(self, reply: PredictResponse) -> None:
        """Appends the predictions of one reply."""
        self.model = reply.model
        self.version = reply.version
        self._tensors_by_reply += (reply.tensors,)
        self.warnings.extend(warning for warning in reply.warnings if warning not in self.warnings)
        # `[:]` copies a repeated field to a list in one call, which is quicker than iterating over the field.
        classes = reply.classes[:]
        targets = reply.targets[:]
        for row in reply.predictions:
            embedding = row.embedding[:] or None
            if error := row.error:
                prediction = Prediction(error=error)
            elif classes:  # Classification.
                probabilities = dict(zip(classes, row.probabilities[:], strict=True))
                prediction = Prediction(row.label, probabilities, embedding=embedding)
            elif values := row.values[:]:  # Regression, a rating or a forecast.
                prediction = Prediction(
                    value=values[0],
                    values=dict(zip(targets, values, strict=True)) if len(targets) > 1 else None,
                    time=row.time or None,
                    series=row.series or None,
                    embedding=embedding,
                )
            elif targets:  # A user's top items.
                prediction = Prediction(items={item.item: item.value for item in row.items}, embedding=embedding)
            elif embedding and not row.text:
                prediction = Prediction(embedding=embedding)
            else:
                prediction = Prediction(text=row.text, embedding=embedding)
            self.append(prediction)
