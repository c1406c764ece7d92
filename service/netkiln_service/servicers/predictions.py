from collections.abc import AsyncIterator, Sequence

import numpy as np

from netkiln.errors import InvalidInput, OverLimit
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
        self.Predict = DirectMethod(Predictor(self, catalog, max_detours).answer)

    def parse(self, message: bytes) -> Parsed:
        request, raw = pb.PredictRequest.FromString(message), []
        for tensor in request.tensors:
            raw.append(tensor.data or _take_values(tensor))
            tensor.data = b""
        raw = raw or [_take_images(request)]
        return Parsed(request.model, request, raw)

    @serialised
    async def PredictStream(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for _, reply in pipelined(self.Predict.answer, requests):
            if isinstance(reply, Exception):
                error = public(reply)
                reply = pb.PredictResponse(error={"reason": error.reason, "message": error.message}).SerializeToString()
            yield reply

    def tensors(self, form: pb.PredictRequest) -> Sequence[pb.Tensor]:
        if form.images:
            raise InvalidInput("NO_INPUT", "A request has either tensors or images, not both.")
        for tensor in form.tensors:
            if tensor.values:
                raise InvalidInput("BAD_TENSOR", "A tensor has both data and values. Give one of them.")
            tensor.datatype = tensor.datatype or "FP32"
        return form.tensors

    def encoder(self, form: pb.PredictRequest, model: ServedModel) -> Encode:
        reply = pb.PredictResponse(model=model.ref.name, version=model.ref.version)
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


def _take_images(request: pb.PredictRequest) -> bytes:
    """Makes them a BYTES tensor."""
    if not request.images:
        raise InvalidInput("NO_INPUT", "The request has neither tensors nor images.")
    files = np.array(request.images[:], object)
    del request.images[:]
    request.tensors.add(datatype="BYTES", shape=files.shape)
    return to_bytes(files, "BYTES")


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
