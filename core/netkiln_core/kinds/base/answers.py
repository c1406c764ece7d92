"""Turns a model's outputs into answers: a PredictResponse for a request, or Arrow columns for a batch job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netkiln.errors import OverLimit
from netkiln.protocol.limits import MAX_MESSAGE_BYTES
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import Manifest, TensorInfo
from netkiln.v1.predictions_pb2 import Prediction, PredictResponse
from netkiln_core.runtime.wire import Encode, field, field_start

# Arrow arrays by name. Methods import Arrow when they need it, since it takes 40 MB that a server can often spare.
OutputColumns = dict[str, Any]


class Answers(ABC):
    """Each method's `outputs` are the graph's first output and then the inputs' side outputs, without any embedding."""

    reports_bad_rows = True
    """Whether a reply can give one row an error beside the other rows' answers."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @abstractmethod
    def encoder(self, head: bytes) -> Encode:
        """Gives the function that makes a serialised PredictResponse, which starts with `head`, from outputs."""

    @abstractmethod
    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        """One of them is called prediction."""

    def tensor_infos(self) -> list[TensorInfo]:
        """The outputs' names and types, for the Open Inference Protocol, which sends them as they are."""
        return list(self.manifest.outputs)

    def input_rows(self, outputs: Sequence[Array]) -> Array | slice:
        """For each answer, the row of the graph's input that it comes from."""
        return slice(None)


def message_encoder(head: bytes, predictions: Callable[[Sequence[Array]], Iterable[Mapping[str, Any]]]) -> Encode:
    """`predictions` gives the fields of each Prediction."""
    return lambda outputs: head + PredictResponse(predictions=predictions(outputs)).SerializeToString()


class LabelAnswers(Answers):
    """The output has a probability for each class."""

    def encoder(self, head: bytes) -> Encode:
        """It joins bytes and builds no messages, which would take longer than a small model does."""
        classes = self.manifest.classes
        head += PredictResponse(classes=classes).SerializeToString()
        row_bytes = 4 * len(classes)
        before_probabilities = field_start(Prediction.PROBABILITIES_FIELD_NUMBER, row_bytes)
        # For each label: all that a prediction of it has before its row of probabilities.
        prefixes = []
        for label in classes:
            fields = field(Prediction.LABEL_FIELD_NUMBER, label.encode()) + before_probabilities
            prefixes.append(field_start(PredictResponse.PREDICTIONS_FIELD_NUMBER, len(fields) + row_bytes) + fields)
        most_rows = (MAX_MESSAGE_BYTES - len(head)) // (row_bytes + max(map(len, prefixes)))

        def encode(outputs: Sequence[Array]) -> bytes:
            rows = outputs[0]
            if len(rows) == 1:
                return head + prefixes[int(rows.argmax())] + rows.tobytes()
            if len(rows) > most_rows:
                raise OverLimit("TOO_MANY_ROWS", f"The reply would be too large. Send {most_rows:,} rows at most.")
            data = rows.tobytes()
            best_by_row = enumerate(rows.argmax(axis=1).tolist())
            return head + b"".join(
                [prefixes[best] + data[n * row_bytes : (n + 1) * row_bytes] for n, best in best_by_row]
            )

        return encode

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        import pyarrow as pa

        classes, probabilities = self.manifest.classes[:], outputs[0]
        labels = pa.array(classes, pa.string()).take(probabilities.argmax(axis=1))
        return {"prediction": labels, "probabilities": struct_column(probabilities, classes)}


class NumberAnswers(Answers):
    """The output has a value for each target."""

    def encoder(self, head: bytes) -> Encode:
        targets = PredictResponse(targets=self.manifest.spec.target).SerializeToString()
        return message_encoder(head + targets, self.predictions)

    def predictions(self, outputs: Sequence[Array]) -> list[dict[str, Any]]:
        return [{"values": values} for values in outputs[0].tolist()]

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        import pyarrow as pa

        values = outputs[0]
        if values.shape[1] == 1:
            return {"prediction": pa.array(values.ravel())}
        return {"prediction": struct_column(values, self.manifest.spec.target)}


class TextAnswers(Answers):
    """The output has the text that was written for each row."""

    def encoder(self, head: bytes) -> Encode:
        return message_encoder(head, lambda outputs: [{"text": text} for text in outputs[0]])

    def columns(self, outputs: Sequence[Array]) -> OutputColumns:
        import pyarrow as pa

        return {"prediction": pa.array(outputs[0])}


def struct_column(rows: Array, names: Sequence[str]) -> Any:
    """An Arrow array with a field for each column of `rows`."""
    import pyarrow as pa

    return pa.StructArray.from_arrays([pa.array(column) for column in np.ascontiguousarray(rows.T)], list(names))


def list_column(rows: Array) -> Any:
    """An Arrow array that has each row as a list, or as nested lists."""
    import pyarrow as pa

    elements = rows.ravel()
    column = pa.array(elements.astype(np.float32) if rows.dtype == np.float16 else elements)
    for axis in range(rows.ndim - 1, 0, -1):
        list_count = np.prod(rows.shape[:axis])
        column = pa.ListArray.from_arrays(np.arange(list_count + 1) * rows.shape[axis], column)
    return column
