"""The Open Inference Protocol."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netkiln.errors import InvalidInput, NetkilnError
from netkiln.protocol.tensors import Array
from netkiln.v1 import inference_pb2 as pb
from netkiln.v1.predictions_pb2 import GenerateRequest
from netkiln_core.kinds.base.inputs import Given, Options
from netkiln_core.runtime.wire import field
from netkiln_service.calls import DirectMethod, public_error, serialised
from netkiln_service.readiness import Readiness
from netkiln_service.servicers import inference_generation, inference_tensors
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.callers import pipelined
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.dialect import Parsed
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.predictor import Predictor

EXTENSIONS = ["binary_tensor_data", "classification", "generate", "model_configuration", "model_repository"]
# What a reply on a stream ends with, by whether it is its request's last.
_FINAL_MARKS = {
    last: pb.ModelInferResponse(
        parameters={"triton_final_response": pb.InferParameter(bool_param=last)}
    ).SerializeToString()
    for last in (False, True)
}


def parsed(form: pb.ModelInferRequest, raw: list[bytes]) -> Parsed:
    """The request's id goes straight to the reply's tail, so that requests which differ only in it have one form."""
    tail = b""
    if request_id := form.id:
        tail = field(pb.ModelInferResponse.ID_FIELD_NUMBER, request_id.encode())
        form.id = ""
    name, number = form.model_name, form.model_version
    return Parsed(f"{name}:{number}" if number else name, form, raw, tail)


class Inference:
    def __init__(self, catalog: Catalog, max_async_tasks: int, readiness: Readiness) -> None:
        self.readiness = readiness
        self._catalog = catalog
        self.predictor = Predictor(self, catalog, max_async_tasks)
        self.ModelInfer = DirectMethod(self.predictor.answer)

    def parse(self, message: bytes) -> Parsed:
        request = pb.ModelInferRequest.FromString(message)
        raw = request.raw_input_contents[:]
        request.ClearField("raw_input_contents")
        return parsed(request, raw or inference_tensors.take_contents(request))

    @serialised
    async def ModelStreamInfer(self, requests: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async with aclosing(pipelined(self.ModelInfer.answer, requests, parts=True)) as answers:
            async for request, reply, last in answers:
                if isinstance(reply, bytes):
                    yield field(pb.ModelStreamInferResponse.INFER_RESPONSE_FIELD_NUMBER, reply + _FINAL_MARKS[last])
                    continue
                failure = pb.ModelStreamInferResponse(error_message=public_error(reply).message)
                failure.infer_response.MergeFromString(_FINAL_MARKS[True])
                with suppress(DecodeError):
                    failure.infer_response.id = pb.ModelInferRequest.FromString(request).id
                yield failure.SerializeToString()

    def generation(self, form: pb.ModelInferRequest, given: Given) -> tuple[GenerateRequest, Any]:
        return inference_generation.from_tensors(form, given), partial(inference_generation.to_tensors, form)

    def tensors(self, form: pb.ModelInferRequest) -> Sequence[pb.InferTensor]:
        if any(tensor.contents.ByteSize() for tensor in form.inputs):
            raise InvalidInput("BAD_TENSOR", "A request cannot have both raw_input_contents and contents.")
        inputs_and_outputs: list[Any] = [*form.inputs, *form.outputs]
        if any("shared_memory_region" in tensor.parameters for tensor in inputs_and_outputs):
            raise InvalidInput("BAD_TENSOR", "Shared memory is not supported. Send the tensors in the request.")
        return form.inputs

    def options(self, form: pb.ModelInferRequest, model: ServedModel) -> Options:
        return inference_tensors.options(form, model)

    def encoder(self, form: pb.ModelInferRequest, model: ServedModel) -> Encode:
        return inference_tensors.encoder(form, model)

    def with_errors(self, reply: bytes, errors: Mapping[int, str]) -> bytes:
        raise AssertionError("This protocol is strict.")

    with_warnings = staticmethod(inference_tensors.with_warnings)

    def embeddings(self, form: pb.ModelInferRequest, model: ServedModel, rows: Array) -> bytes:
        only = pb.ModelInferRequest(inputs=form.inputs, outputs=[{"name": "embedding"}])
        unsent_text = np.empty(0)  # It holds the place of the model's first output.
        return bytes(inference_tensors.encoder(only, model)([unsent_text, rows]))

    async def ServerLive(self, request: object) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, request: object) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self.readiness.problem() is None)

    async def ServerMetadata(self, request: object) -> pb.ServerMetadataResponse:
        return pb.ServerMetadataResponse(name="netkiln", version=version("netkiln"), extensions=EXTENSIONS)

    async def ModelReady(self, request: Any) -> pb.ModelReadyResponse:
        try:
            await self._model(request)
        except NetkilnError:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=True)

    async def ModelMetadata(self, request: Any) -> pb.ModelMetadataResponse:
        model = await self._model(request)
        refs = [model.ref] if request.version else self._catalog.snapshot.versions
        numbers = sorted(ref.version or 0 for ref in refs if ref.name == model.ref.name)
        reply = pb.ModelMetadataResponse(name=model.ref.name, versions=map(str, numbers), platform="onnx_onnxv1")
        for infos, listed in ((model.manifest.inputs, reply.inputs), (model.manifest.outputs, reply.outputs)):
            for info in infos:
                listed.add(name=info.name, datatype=info.datatype, shape=[-1] if info.any_shape else info.shape)
        return reply

    async def ModelConfig(self, request: Any) -> pb.ModelConfigResponse:
        model = await self._model(request)
        batched = not model.manifest.unbatched_because
        config = pb.ModelConfig(name=model.ref.name, platform="onnxruntime_onnx", backend="onnxruntime")
        config.max_batch_size = model.batcher.max_rows if batched else 0
        config.model_transaction_policy.SetInParent()
        config.model_transaction_policy.decoupled = model.continues_prompts
        for infos, listed in ((model.manifest.inputs, config.input), (model.manifest.outputs, config.output)):
            for info in infos:
                data_type = "TYPE_STRING" if info.datatype == "BYTES" else f"TYPE_{info.datatype}"
                row_shape = info.shape[1:] if batched else info.shape
                listed.add(name=info.name, data_type=data_type, dims=[-1] if info.any_shape else row_shape)
        return pb.ModelConfigResponse(config=config)

    async def RepositoryIndex(self, request: pb.RepositoryIndexRequest) -> pb.RepositoryIndexResponse:
        reply = pb.RepositoryIndexResponse()
        for ref in sorted(self._catalog.snapshot.versions):
            _, reason = self._catalog.broken.get(ref, (0, ""))
            if not (reason and request.ready):
                state = "UNAVAILABLE" if reason else "READY"
                reply.models.add(name=ref.name, version=str(ref.version), state=state, reason=reason)
        return reply

    async def _model(self, request: Any) -> ServedModel:
        name = f"{request.name}:{request.version}" if request.version else request.name
        return (await self._catalog.route(name)).heaviest()
