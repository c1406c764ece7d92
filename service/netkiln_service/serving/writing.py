"""Answers a prediction request to a model that writes text."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import numpy as np

from netkiln.errors import InvalidInput
from netkiln.v1.predictions_pb2 import GenerateResponse
from netkiln_core.kinds.base.inputs import Given, Inputs, Options, as_texts
from netkiln_service.serving import encoder_decoder
from netkiln_service.serving.batcher import Encode
from netkiln_service.serving.callers import Caller, StreamCaller, check_deadline
from netkiln_service.serving.dialect import Dialect, Parsed
from netkiln_service.serving.generator import append_reply
from netkiln_service.serving.model import ServedModel

_NO_PROMPT = [("text_input", np.array([b""], object))]


async def continue_prompt(dialect: Dialect, model: ServedModel, request: Parsed, given: Given, caller: Caller) -> None:
    assert model.generator
    settings, as_reply = dialect.generation(request.form, given)
    await _send(model.generator.generate(settings), as_reply, request.tail, caller)


async def embed_prompts(dialect: Dialect, model: ServedModel, request: Parsed, given: Given, caller: Caller) -> None:
    assert model.generator
    if len(given) != 1 or not given[0][1].size:
        raise InvalidInput("WRONG_INPUTS", "An embedding needs texts, and nothing else.")
    rows = await model.generator.embed(as_texts(given[0][1], "The text"), lambda: check_deadline(caller))
    caller.succeed(dialect.embeddings(request.form, model, rows) + request.tail)


async def write_about(
    dialect: Dialect,
    model: ServedModel,
    request: Parsed,
    inputs: Inputs,
    options: Options,
    finish: Encode,
    caller: Caller,
) -> None:
    """For a model with an encoder. `finish` makes the reply from the whole texts."""
    settings, as_reply = dialect.generation(request.form, _NO_PROMPT)
    if isinstance(caller, StreamCaller) and inputs.rows == 1 and not options.embedding:
        await _send(encoder_decoder.stream(model, settings, inputs), as_reply, request.tail, caller)
        return
    caller.succeed(finish(await encoder_decoder.outputs(model, settings, inputs, options.embedding, caller)))


async def _send(
    pieces: AsyncGenerator[GenerateResponse], as_reply: Callable[[GenerateResponse], bytes], tail: bytes, caller: Caller
) -> None:
    """Sends the text piece by piece to a caller on a stream, and whole to any other."""
    whole = GenerateResponse()
    async with aclosing(pieces):
        async for piece in pieces:
            check_deadline(caller)
            if isinstance(caller, StreamCaller) and not piece.finish_reason:
                await caller.send(as_reply(piece) + tail)
            else:
                append_reply(whole, piece)
    caller.succeed(as_reply(whole) + tail)
