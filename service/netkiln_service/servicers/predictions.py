import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct

from netkiln.errors import InvalidInput
from netkiln.protocol.tensors import to_bytes
from netkiln.v1 import predictions_pb2 as pb
from netkiln_core.kinds.base.pipeline import FILE_INPUT, Given, Options, as_texts
from netkiln_service.calls import DirectMethod, public, serialised
from netkiln_service.servicers import prediction_replies
from netkiln_service.serving import encoder_decoder
from netkiln_service.serving.callers import pipelined
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.predictor import Parsed, Predictor


class Predictions:
    def __init__(self, catalog: Catalog, max_async_tasks: int) -> None:
        self._catalog = catalog
        self.Predict = DirectMethod(Predictor(self, catalog, max_async_tasks).answer)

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
        transduces = model.manifest.task == "transduce"
        async with aclosing(
            encoder_decoder.stream(model, request) if transduces else model.generator.generate(request)
        ) as replies:
            async for reply in replies:
                yield reply

    def generation(self, form: pb.PredictRequest, given: Given) -> tuple[pb.GenerateRequest, Any]:
        if len(given) != 1 or given[0][1].size != 1:
            raise InvalidInput("WRONG_INPUTS", "A model that generates takes one text a request.")

        def write(reply: pb.GenerateResponse) -> bytes:
            return pb.PredictResponse(
                model=reply.model, version=reply.version, predictions=[{"text": reply.text}], warnings=reply.warnings
            ).SerializeToString()

        return pb.GenerateRequest(prompt=as_texts(given[0][1], "The prompt")[0], beams=form.beams), write

    def tensors(self, form: pb.PredictRequest) -> Sequence[pb.Tensor]:
        if form.images or form.texts or form.rows or form.HasField("table"):
            raise InvalidInput("NO_INPUT", "A request has only one of tensors, images, texts, rows and table.")
        for tensor in form.tensors:
            if tensor.values:
                raise InvalidInput("BAD_TENSOR", "A tensor has both data and values. Give one of them.")
            tensor.datatype = tensor.datatype or "FP32"
        return form.tensors

    def asked(self, form: pb.PredictRequest, model: ServedModel) -> Options:
        if form.beams > 1 and not model.generator:
            raise InvalidInput("WRONG_TASK", f"{model.ref} writes no text, so it takes no beams.")
        return Options(embedding=form.embedding, top=form.top)

    encoder = staticmethod(prediction_replies.encoder)
    with_errors = staticmethod(prediction_replies.with_errors)
    with_warnings = staticmethod(prediction_replies.with_warnings)
    embeddings = staticmethod(prediction_replies.embeddings)


def _take_values(tensor: pb.Tensor) -> bytes:
    if not tensor.values:
        return b""
    data, tensor.datatype = np.array(tensor.values).tobytes(), "FP64"
    del tensor.values[:]
    return data


def _as_json(rows: Sequence[Struct]) -> str:
    return json.dumps([dict(row.items()) for row in rows], default=MessageToDict)


def _take_other(request: pb.PredictRequest) -> bytes:
    """Makes the request's images, texts, rows or table a BYTES tensor."""
    items: Sequence[str | bytes]
    if request.images or request.texts:
        key, name = "images" if request.images else "texts", ""
        items = getattr(request, key)[:]
    elif request.rows:
        rows = pb.TableFile(name="the input", data=_as_json(request.rows).encode(), encoding="utf-8", as_rows=True)
        rows.unordered = True  # A protobuf map does not keep the order of its keys.
        key, name, items = "rows", FILE_INPUT, [rows.SerializeToString()]
    elif request.HasField("table"):
        key, name, items = "table", FILE_INPUT, [request.table.SerializeToString()]
    else:
        raise InvalidInput("NO_INPUT", "The request has no tensors, images, texts, rows or table.")
    request.ClearField(key)
    request.tensors.add(name=name, datatype="BYTES", shape=[len(items)])
    return to_bytes(np.array(items, object), "BYTES")
