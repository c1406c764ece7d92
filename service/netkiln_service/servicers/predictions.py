import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict

from netkiln.errors import InvalidInput, OverLimit
from netkiln.inference.features import FILE_INPUT, Given, as_texts
from netkiln.limits import MAX_MESSAGE_BYTES
from netkiln.tensors import Array, to_bytes
from netkiln.v1 import predictions_pb2 as pb
from netkiln_service.calls import DirectMethod, public, serialised
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.callers import pipelined
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.predictor import Parsed, Predictor
from netkiln_service.serving.wire import field, field_start, tensor_encoder


class Predictions:
    strict = False

    def __init__(self, catalog: Catalog, max_detours: int) -> None:
        self._catalog = catalog
        self.Predict = DirectMethod(Predictor(self, catalog, max_detours).answer)

    def parse(self, message: bytes) -> Parsed:
        request, raw = pb.PredictRequest.FromString(message), []
        for tensor in request.tensors:
            raw.append(tensor.data or _take_values(tensor))
            tensor.data = b""
        raw = raw or [_take_other(request)]
        return Parsed(request.model, request, raw)

    @serialised
    async def PredictStream(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async with aclosing(pipelined(self.Predict.answer, requests)) as answers:
            async for _, reply, _ in answers:
                if isinstance(reply, Exception):
                    error = public(reply)
                    reply = pb.PredictResponse(
                        error={"reason": error.reason, "message": error.message}
                    ).SerializeToString()
                yield reply

    async def Generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateResponse]:
        model = (await self._catalog.route(request.model)).pick()
        if not model.generator:
            raise InvalidInput("WRONG_TASK", f"{model.ref} does not generate text. Call predict instead.")
        async with aclosing(model.generator.generate(request)) as replies:
            async for reply in replies:
                yield reply

    def generation(self, form: pb.PredictRequest, given: Given) -> tuple[pb.GenerateRequest, Any]:
        if len(given) != 1 or given[0][1].size != 1:
            raise InvalidInput("WRONG_INPUTS", "A model that generates takes one text a request.")

        def write(reply: pb.GenerateResponse) -> bytes:
            return pb.PredictResponse(
                model=reply.model, version=reply.version, predictions=[{"text": reply.text}]
            ).SerializeToString()

        return pb.GenerateRequest(prompt=as_texts(given[0][1], "The prompt")[0]), write

    def tensors(self, form: pb.PredictRequest) -> Sequence[pb.Tensor]:
        if form.images or form.texts or form.rows or form.HasField("table"):
            raise InvalidInput("NO_INPUT", "A request has only one of tensors, images, texts, rows and table.")
        for tensor in form.tensors:
            if tensor.values:
                raise InvalidInput("BAD_TENSOR", "A tensor has both data and values. Give one of them.")
            tensor.datatype = tensor.datatype or "FP32"
        return form.tensors

    def encoder(self, form: pb.PredictRequest, model: ServedModel) -> Encode:
        reply = pb.PredictResponse(model=model.ref.name, version=model.ref.version)
        if model.manifest.task in ("regress", "forecast"):
            reply.targets.extend(model.manifest.spec.target)
            return partial(_encode_values, reply.SerializeToString())
        if model.manifest.task:
            reply.classes.extend(model.manifest.classes)
            return _label_encoder(reply.SerializeToString(), reply.classes)
        infos = model.manifest.outputs

        def before(position: int, output: Array, size_bytes: int) -> bytes:
            tensor = pb.Tensor(name=infos[position].name, datatype=infos[position].datatype, shape=output.shape)
            start = tensor.SerializeToString() + field_start(pb.Tensor.DATA_FIELD_NUMBER, size_bytes)
            return field_start(reply.TENSORS_FIELD_NUMBER, len(start) + size_bytes) + start

        return tensor_encoder(reply.SerializeToString(), [(n, info.datatype) for n, info in enumerate(infos)], before)


def _take_values(tensor: pb.Tensor) -> bytes:
    if not tensor.values:
        return b""
    data, tensor.datatype = np.array(tensor.values).tobytes(), "FP64"
    del tensor.values[:]
    return data


def _take_other(request: pb.PredictRequest) -> bytes:
    """Makes the request's images, texts, rows or table a BYTES tensor."""
    items: Sequence[str | bytes]
    if request.images or request.texts:
        key, name = "images" if request.images else "texts", ""
        items = getattr(request, key)[:]
    elif request.rows:
        key, name, items = "rows", FILE_INPUT, ["the input", json.dumps([MessageToDict(row) for row in request.rows])]
    elif request.HasField("table"):
        key, name, items = "table", FILE_INPUT, [request.table.name, request.table.data]
    else:
        raise InvalidInput("NO_INPUT", "The request has no tensors, images, texts, rows or table.")
    request.ClearField(key)
    request.tensors.add(name=name, datatype="BYTES", shape=[len(items)])
    return to_bytes(np.array(items, object), "BYTES")


def _encode_values(head: bytes, outputs: Sequence[Array]) -> bytes:
    """A forecast has a row of values for each step of each series, and their times and names after them."""
    reply, values = pb.PredictResponse(), outputs[0]
    for row in values.reshape(-1, values.shape[-1]).tolist():
        reply.predictions.add(values=row)
    if len(outputs) > 1:
        for one, time, series in zip(
            reply.predictions, outputs[1].flat, outputs[2].repeat(values.shape[1]), strict=True
        ):
            one.time, one.series = time, series
    return head + reply.SerializeToString()


def _label_encoder(head: bytes, classes: Sequence[str]) -> Encode:
    """A prediction is one of these prefixes, chosen by its label, and then its row of probabilities as they lie."""
    row_bytes = 4 * len(classes)
    packed = field_start(pb.Prediction.PROBABILITIES_FIELD_NUMBER, row_bytes)
    starts = [field(pb.Prediction.LABEL_FIELD_NUMBER, label.encode()) + packed for label in classes]
    prefixes = [field_start(pb.PredictResponse.PREDICTIONS_FIELD_NUMBER, len(one) + row_bytes) + one for one in starts]
    most_rows = (MAX_MESSAGE_BYTES - len(head)) // (row_bytes + max(map(len, prefixes)))

    def encode(outputs: Sequence[Array]) -> bytes:
        rows = outputs[0]
        if len(rows) == 1:
            return head + prefixes[rows.argmax()] + rows.tobytes()
        if len(rows) > most_rows:
            raise OverLimit("TOO_MANY_ROWS", f"The reply would be too large. Send {most_rows:,} rows at most.")
        data, bests = rows.tobytes(), enumerate(rows.argmax(axis=1).tolist())
        return head + b"".join([prefixes[best] + data[n * row_bytes : (n + 1) * row_bytes] for n, best in bests])

    return encode
