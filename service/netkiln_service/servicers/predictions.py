"""The Predictions service, which is also the dialect of its own requests."""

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
from netkiln_core.kinds.base.inputs import FILE_INPUT, Given, Options, as_texts
from netkiln_service.calls import DirectMethod, public_error, serialised
from netkiln_service.servicers import prediction_replies
from netkiln_service.serving import encoder_decoder
from netkiln_service.serving.callers import pipelined
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.dialect import Parsed
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.predictor import Predictor


class Predictions:
    def __init__(self, catalog: Catalog, max_async_tasks: int) -> None:
        self._catalog = catalog
        self.Predict = DirectMethod(Predictor(self, catalog, max_async_tasks).answer)

    def parse(self, message: bytes) -> Parsed:
        request = pb.PredictRequest.FromString(message)
        raw = []
        for tensor in request.tensors:
            raw.append(tensor.data or _take_values(tensor))
            tensor.data = b""
        return Parsed(request.model, request, raw or [_take_as_tensor(request)])

    @serialised
    async def PredictStream(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async with aclosing(pipelined(self.Predict.answer, requests)) as answers:
            async for _, reply, _ in answers:
                if isinstance(reply, Exception):
                    error = public_error(reply)
                    reply = pb.PredictResponse(
                        error={"reason": error.reason, "message": error.message}
                    ).SerializeToString()
                yield reply

    async def Generate(self, request: pb.GenerateRequest) -> AsyncGenerator[pb.GenerateResponse]:
        model = (await self._catalog.route(request.model)).pick()
        if not model.generator:
            raise InvalidInput("WRONG_TASK", f"{model.ref} does not generate text. Call predict instead.")
        replies = (
            model.generator.generate(request) if model.continues_prompts else encoder_decoder.stream(model, request)
        )
        async with aclosing(replies):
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

    def options(self, form: pb.PredictRequest, model: ServedModel) -> Options:
        if form.beams > 1 and not model.generator:
            raise InvalidInput("WRONG_TASK", f"{model.ref} writes no text, so it takes no beams.")
        return Options(embedding=form.embedding, top=form.top)

    encoder = staticmethod(prediction_replies.encoder)
    with_errors = staticmethod(prediction_replies.with_errors)
    with_warnings = staticmethod(prediction_replies.with_warnings)
    embeddings = staticmethod(prediction_replies.embeddings)


def _take_values(tensor: pb.Tensor) -> bytes:
    """Removes a tensor's list of values, and returns it as raw elements."""
    if not tensor.values:
        return b""
    elements = np.array(tensor.values).tobytes()
    tensor.datatype = "FP64"
    del tensor.values[:]
    return elements


def _rows_file(rows: Sequence[Struct]) -> pb.TableFile:
    content = json.dumps([dict(row.items()) for row in rows], default=MessageToDict).encode()
    # A protobuf map does not keep the order of its keys.
    return pb.TableFile(name="the input", data=content, encoding="utf-8", as_rows=True, unordered=True)


def _take_as_tensor(request: pb.PredictRequest) -> bytes:
    """Replaces the request's images, texts, rows or table with one BYTES tensor, and returns that one's elements."""
    items: Sequence[str | bytes]
    if request.images:
        field, items = "images", request.images[:]
    elif request.texts:
        field, items = "texts", request.texts[:]
    elif request.rows:
        field, items = "rows", [_rows_file(request.rows).SerializeToString()]
    elif request.HasField("table"):
        field, items = "table", [request.table.SerializeToString()]
    else:
        raise InvalidInput("NO_INPUT", "The request has no tensors, images, texts, rows or table.")
    request.ClearField(field)
    request.tensors.add(name=FILE_INPUT if field in ("rows", "table") else "", datatype="BYTES", shape=[len(items)])
    return to_bytes(np.array(items, object), "BYTES")
