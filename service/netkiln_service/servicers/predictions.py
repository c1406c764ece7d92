from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping

from netkiln.errors import InvalidInput, OverLimit
from netkiln.limits import MAX_MESSAGE_BYTES
from netkiln.tensors import Array, from_tensor
from netkiln.v1 import predictions_pb2 as pb
from netkiln_service.calls import public
from netkiln_service.catalog import Catalog, ServedModel


class Predictions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    async def Predict(self, request: pb.PredictRequest) -> pb.PredictResponse:
        model = await self._catalog.get(request.model)
        inputs = await _inputs(model, request)
        if len(inputs[model.features.name]) > (most := MAX_MESSAGE_BYTES // (8 * len(model.classes) + 64)):
            raise OverLimit("TOO_MANY_ROWS", f"The reply would be too large. Send {most:,} rows at most.")
        [probabilities] = await model.batcher.predict(inputs)
        reply = pb.PredictResponse(model=model.ref.name, version=model.ref.version, classes=model.classes)
        for best, row in zip(probabilities.argmax(axis=1).tolist(), probabilities.tolist(), strict=True):
            reply.predictions.add(label=model.classes[best], probabilities=row)
        return reply

    async def PredictStream(self, requests: AsyncIterator[pb.PredictRequest]) -> AsyncIterator[pb.PredictResponse]:
        async for request in requests:
            try:
                reply = await self.Predict(request)
            except Exception as error:
                failure = public(error)
                reply = pb.PredictResponse(error=pb.PredictError(reason=failure.reason, message=failure.message))
            yield reply


async def _inputs(model: ServedModel, request: pb.PredictRequest) -> Mapping[str, Array]:
    features = model.features
    if len(request.tensors) + bool(request.images) != 1:
        raise InvalidInput("NO_INPUT", f"{model.ref} takes either one tensor or some images.")
    if request.images:
        return await to_thread(features.from_files, request.images)
    [tensor] = request.tensors
    if tensor.name not in ("", features.name):
        raise InvalidInput("BAD_TENSOR", f"{model.ref} has no input {tensor.name[:80]!r}. It takes {features.name!r}.")
    return features.from_array(from_tensor(tensor))
