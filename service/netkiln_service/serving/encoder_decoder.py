"""Serving a model that writes a text for each input: the batcher runs its encoder, and the generator its decoder."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import numpy as np

from netkiln.errors import InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln_core.kinds.base.pipeline import Inputs, Options
from netkiln_service.serving.model import ServedModel

# More rows than this fill a batch by themselves, and are decoded apart from the streams.
_FEW_ROWS, _ROWS_AT_ONCE = 8, 64


async def stream(
    model: ServedModel, request: GenerateRequest, inputs: Inputs | None = None
) -> AsyncGenerator[GenerateResponse]:
    assert model.generator
    if inputs is None:
        if bool(request.media) != bool(model.manifest.medium):
            what = f"{model.manifest.medium}, as media" if model.manifest.medium else "text, as the prompt"
            raise InvalidInput("WRONG_INPUTS", f"{model.ref} takes {what}.")
        given = [("", np.array([request.media or request.prompt.encode()], object))]
        inputs = await asyncio.to_thread(model.pipeline.encode, given, Options())
    refuse_bad_rows("the input", inputs.errors)
    [[memory]] = await model.outputs(inputs)
    async with aclosing(model.generator.generate(request, memory)) as replies:
        async for reply in replies:
            yield reply


async def outputs(
    model: ServedModel, request: GenerateRequest, inputs: Inputs, embedding: bool, check: Callable[[], None]
) -> list[Array]:
    """The texts, and any embeddings. `check` raises once the caller has gone."""
    generator, [(name, source)] = model.generator, inputs.items()
    assert generator

    async def whole(memory: Array) -> str:
        async with aclosing(generator.generate(request, memory)) as replies:
            return "".join([reply.text async for reply in replies])

    pieces = []
    for start in range(0, len(source), step := min(_ROWS_AT_ONCE, model.batcher.max_rows)):
        check()
        memories, *rest = await model.outputs({name: source[start : start + step]}, embedding)
        if len(source) <= _FEW_ROWS:
            texts = await asyncio.gather(*map(whole, memories))
        else:
            texts = await generator.apart(list(memories), request, check)
        pieces.append([np.array(texts, object), *rest])
    return list(map(np.concatenate, zip(*pieces, strict=True)))
