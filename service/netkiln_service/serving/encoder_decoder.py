"""Serving a model that writes a text for each input: the batcher runs its encoder, and the generator its decoder."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

import numpy as np

from netkiln.errors import InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_core.kinds.base.inputs import Inputs, Options
from netkiln_service.serving.callers import Caller, check_deadline
from netkiln_service.serving.model import ENCODING, ServedModel

# More rows than this would fill the streams' batch by themselves, so they are decoded apart from it.
_FEW_ROWS = 8
_ROWS_AT_ONCE = 64


async def stream(
    model: ServedModel, request: GenerateRequest, inputs: Inputs | None = None
) -> AsyncGenerator[GenerateResponse]:
    """Writes about one row, piece by piece. Without `inputs`, that row is the request's prompt or media."""
    assert model.generator
    if inputs is None:
        inputs = await ENCODING.run(_encode_request, model, request)
    refuse_bad_rows("the input", inputs.errors)
    [[memory]] = await model.outputs(inputs)
    async with aclosing(model.generator.generate(request, memory)) as replies:
        async for reply in replies:
            yield reply


def _encode_request(model: ServedModel, request: GenerateRequest) -> Inputs:
    medium = model.manifest.medium
    if bool(request.media) != bool(medium):
        what = f"{medium}, as media" if medium else "text, as the prompt"
        raise InvalidInput("WRONG_INPUTS", f"{model.ref} takes {what}.")
    content = request.media or request.prompt.encode()
    return model.pipeline.encode([("", np.array([content], object))], Options())


async def outputs(
    model: ServedModel, request: GenerateRequest, inputs: Inputs, embedding: bool, caller: Caller
) -> list[Array]:
    """The whole texts, and then any embeddings."""
    generator = model.generator
    assert generator
    check = partial(check_deadline, caller)

    async def whole_text(memory: Array) -> str:
        async with aclosing(generator.generate(request, memory)) as replies:
            return "".join([reply.text async for reply in replies])

    pieces = []
    step = min(_ROWS_AT_ONCE, model.batcher.max_rows)
    for start in range(0, inputs.rows, step):
        check()
        memories, *embeddings = await model.outputs(inputs.sliced(start, start + step), embedding, caller)
        if inputs.rows <= _FEW_ROWS:
            texts = await asyncio.gather(*map(whole_text, memories))
        else:
            texts = await generator.write_apart(list(memories), request, check)
        pieces.append([np.array(texts, object), *embeddings])
    return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]
