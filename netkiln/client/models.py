"""A model version as an object that can predict, generate and be exported."""

import os
from collections.abc import AsyncIterator
from typing import Any, Self

from netkiln.client import predicting, streaming
from netkiln.client.channels import Channel
from netkiln.client.downloads import save_stream
from netkiln.client.results import Generation, Prediction, Predictions
from netkiln.protocol.version_files import BUNDLE_FILE, GRAPH_FILE
from netkiln.v1 import models_pb2
from netkiln.v1.predictions_pb2 import GenerateResponse
from netkiln.v1.warnings_pb2 import ResultWarning


class ModelBase:
    """The properties that `Model` and `AsyncModel` share."""

    record: models_pb2.ModelVersion

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def version(self) -> int:
        return self.record.version

    @property
    def classes(self) -> list[str]:
        return list(self.record.manifest.classes)

    @property
    def metrics(self) -> dict[str, float]:
        """The scores on the validation rows."""
        return dict(self.record.manifest.metrics)

    @property
    def warnings(self) -> list[ResultWarning]:
        return list(self.record.warnings)

    def __str__(self) -> str:
        return f"{self.name}:{self.version}"

    def __repr__(self) -> str:
        return f"<netkiln model {self}>"


class AsyncModel(ModelBase):
    def __init__(self, channel: Channel, record: models_pb2.ModelVersion) -> None:
        self._channel = channel
        self.record = record

    @classmethod
    async def find(cls, channel: Channel, model: str) -> Self:
        """Looks up the version that NAME, NAME:VERSION or NAME@ALIAS refers to now."""
        return cls(channel, await channel.call("Models.Get", models_pb2.GetModelRequest(model=model)))

    async def predict(
        self,
        inputs: Any,
        *,
        embedding: bool = False,
        top: int = 0,
        beams: int = 0,
        encoding: str = "",
        timeout_s: float | None = None,
    ) -> Predictions:
        """Predicts from texts, rows, a data frame, arrays, or files (paths, bytes, open files or Pillow images)."""
        return await predicting.predict(
            self._channel, str(self), inputs, timeout_s, encoding, embedding=embedding, top=top, beams=beams
        )

    def predict_stream(self, /, rows: Any, **options: Any) -> AsyncIterator[Prediction]:
        """Yields one prediction per row, in order. See `AsyncClient.predict_stream`."""
        return streaming.predict_stream(self._channel, str(self), rows, **options)

    def stream(self, /, prompt: Any = "", **settings: Any) -> AsyncIterator[GenerateResponse]:
        """Streams the text that the model generates for a prompt or a media file.

        `settings` are fields of GenerateRequest, and `timeout_s`.
        """
        return predicting.stream(self._channel, str(self), prompt, **settings)

    async def generate(self, /, prompt: Any = "", **settings: Any) -> Generation:
        """Like `stream`, but waits and returns the whole text."""
        return await predicting.generate(self._channel, str(self), prompt, **settings)

    async def export(self, path: str | os.PathLike[str], file: str = "") -> None:
        """Saves the ONNX graph, or another `file` of the version. A `path` that ends in .kiln gets the whole version.

        An existing file at `path` is replaced only once the download is complete.
        """
        if not file:
            file = BUNDLE_FILE if os.fspath(path).lower().endswith(".kiln") else GRAPH_FILE
        request = models_pb2.DownloadModelRequest(model=str(self), file=file)
        await save_stream(self._channel, "Models.Download", request, path)
