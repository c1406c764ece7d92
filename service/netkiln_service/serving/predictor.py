"""The path that every prediction takes, in any protocol and on any transport.

The first request of a form (the model, names, types, shapes and wanted outputs) is checked in full. If its bytes could
be used as they came, the form is remembered, and the next ones go straight to the batcher. Where such a request ends
with its one tensor's elements, as most do, the next ones are recognised by their start and not even parsed.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from google.protobuf.message import DecodeError

from netkiln.errors import FailedPrecondition, InvalidInput, refuse_bad_rows
from netkiln.protocol.manifests import check_asked
from netkiln.protocol.tensors import Array, from_bytes
from netkiln.v1.predictions_pb2 import GenerateRequest, GenerateResponse
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.pipeline import Given, Inputs, Options, as_texts
from netkiln_service.serving import encoder_decoder
from netkiln_service.serving.batcher import Encode, Plan, overloaded
from netkiln_service.serving.callers import Caller, OnStream, check_deadline
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.generator import append_reply
from netkiln_service.serving.model import ServedModel, remember

_MAX_FORM_BYTES = 4096
_INVERT = bytes(range(255, -1, -1))


class Parsed(NamedTuple):
    name: str
    form: Any
    """The request without its elements or its id."""
    raw: list[bytes]
    """Each tensor's elements."""
    tail: bytes = b""
    """To append to the reply."""


class Dialect(Protocol):
    """What differs between protocols."""

    def parse(self, message: bytes) -> Parsed: ...

    def tensors(self, form: Any) -> Sequence[Any]:
        """Each has a name, a datatype and a shape."""

    def asked(self, form: Any, model: ServedModel) -> Options: ...

    def encoder(self, form: Any, model: ServedModel) -> Encode:
        """It is given the graph's first output, then any that the pipeline add, and then any embedding."""

    def with_errors(self, reply: bytes, errors: Mapping[int, str]) -> bytes:
        """For a request that is not strict."""

    def with_warnings(self, reply: bytes, warnings: Sequence[ResultWarning]) -> bytes: ...

    def embeddings(self, form: Any, model: ServedModel, rows: Array) -> bytes:
        """A reply of nothing else."""

    def generation(self, form: Any, given: Given) -> tuple[GenerateRequest, Callable[[GenerateResponse], bytes]]:
        """For a model that generates: what is asked of it, and how to encode its text."""


class Predictor:
    def __init__(self, dialect: Dialect, catalog: Catalog, max_async_tasks: int) -> None:
        self._dialect, self._catalog, self._max_async_tasks = dialect, catalog, max_async_tasks
        self._async_tasks: set[asyncio.Task[None]] = set()
        # By a message's size: the known starts, each with the model's name, the form's key and the elements' size.
        self._starts: dict[int, list[tuple[bytes, str, Any, int]]] = {}

    def answer(self, message: bytes, caller: Caller) -> None:
        model = None
        for start, name, key, size_bytes in self._starts.get(len(message), ()):
            if message.startswith(start) and (route := self._catalog.routes.get(name)):
                model = route.only or route.pick()
                if (known := model.known_forms.get(key)) and known[0] == [size_bytes]:
                    model.batcher.submit((known[1], (message[-size_bytes:],), caller, None))
                    return
                break
        request = self._dialect.parse(message)
        if (key := self.submit(request, caller, model)) and not model and not request.tail:
            self._learn_start(message, request, key)

    def submit(self, request: Parsed, caller: Caller, model: ServedModel | None = None) -> Any:
        """Returns the form's key if it was known."""
        name, form, raw, tail = request
        if not model:
            if not (route := self._catalog.routes.get(name)):
                self._run_async(self._load_first(request, caller), caller)
                return None
            model = route.pick()
        key = self, form.SerializeToString()
        known = model.known_forms.get(key)
        if known is None or known[0] != [*map(len, raw)]:
            self._check_and_submit(model, key, request, caller)
            return None
        model.batcher.submit((known[1], raw, caller, partial(_with_tail, known[1].encode, tail) if tail else None))
        return key

    def _learn_start(self, message: bytes, request: Parsed, key: Any) -> None:
        if len(request.raw) != 1 or not message.endswith(data := request.raw[0]):
            return
        start = message[: -len(data)]
        starts = self._starts.get(len(message)) or remember(self._starts, len(message), [])
        if len(start) <= _MAX_FORM_BYTES and len(starts) < 16:
            # Parsing it with other elements shows that they really are the tensor's, and do not merely look the same.
            with suppress(DecodeError):
                if self._dialect.parse(start + (other := data.translate(_INVERT))).raw == [other]:
                    starts.append((start, request.name, key, len(data)))

    async def _load_first(self, request: Parsed, caller: Caller) -> None:
        self.submit(request, caller, (await self._catalog.route(request.name)).pick())

    def _check_and_submit(self, model: ServedModel, key: Any, request: Parsed, caller: Caller) -> None:
        _, form, raw, tail = request
        if len(tensors := self._dialect.tensors(form)) != len(raw):
            raise InvalidInput(
                "BAD_TENSOR", f"The request has {len(tensors)} tensors, but raw contents for {len(raw)}."
            )
        given = [(one.name, from_bytes(data, one.datatype, one.shape)) for one, data in zip(tensors, raw, strict=True)]
        asked = self._dialect.asked(form, model)
        check_asked(model.manifest, model.ref, asked.embedding, asked.top)
        transduces = model.manifest.task == "transduce"
        if model.generator and asked.embedding and not transduces:
            self._run_async(self._embed_texts(model, request, given, caller), caller)
            return
        if model.generator and not transduces:
            wanted, write = self._dialect.generation(form, given)
            self._run_async(
                _generate(model.generator.generate(wanted), lambda reply: write(reply) + tail, caller), caller
            )
            return
        known = model.known_forms.get(key)
        encode = known[1].encode if known else self._dialect.encoder(form, model)

        def prepare() -> Inputs:
            check_deadline(caller)
            inputs = model.pipeline.encode(given, asked)
            refuse_bad_rows("the input", inputs.errors if asked.strict or not model.manifest.task else {})
            return inputs

        def enqueue(inputs: Inputs) -> None:
            def finish(outputs: Sequence[Array]) -> Any:
                reply = encode([outputs[0], *inputs.side_outputs, *outputs[1:]])
                if inputs.errors:
                    reply = self._dialect.with_errors(reply, inputs.errors)
                if inputs.findings:
                    reply = self._dialect.with_warnings(reply, inputs.findings.warnings())
                return reply + tail

            if transduces:
                self._run_async(self._transduce(model, request, inputs, asked, finish, caller), caller)
                return
            plan = model.plan(inputs, encode, asked.embedding)
            if plan.rows > model.batcher.max_rows:
                self._run_async(_in_pieces(model, inputs, plan, finish, caller), caller)
                return
            if len(key[1]) <= _MAX_FORM_BYTES:
                in_order = len(raw) == 1 or [name for name, _ in given] == list(inputs)
                as_it_came = in_order and all(map(_is_view, inputs.values(), raw))
                remember(model.known_forms, key, ([*map(len, raw)] if as_it_came else None, plan))
            model.batcher.submit((plan, list(inputs.values()), caller, finish))

        async def prepare_on_thread() -> None:
            enqueue(await asyncio.to_thread(prepare))

        if model.pipeline.is_slow(sum(map(len, raw)), given, asked):
            self._run_async(prepare_on_thread(), caller)
        else:
            enqueue(prepare())

    async def _transduce(
        self, model: ServedModel, request: Parsed, inputs: Inputs, asked: Options, finish: Encode, caller: Caller
    ) -> None:
        settings, write = self._dialect.generation(request.form, [("text_input", np.array([b""], object))])
        if isinstance(caller, OnStream) and len(next(iter(inputs.values()))) == 1 and not asked.embedding:
            await _generate(
                encoder_decoder.stream(model, settings, inputs), lambda reply: write(reply) + request.tail, caller
            )
        else:
            check = partial(check_deadline, caller)
            caller.succeed(finish(await encoder_decoder.outputs(model, settings, inputs, asked.embedding, check)))

    async def _embed_texts(self, model: ServedModel, request: Parsed, given: Given, caller: Caller) -> None:
        if len(given) != 1 or not given[0][1].size:
            raise InvalidInput("WRONG_INPUTS", "An embedding needs texts, and nothing else.")
        assert model.generator
        rows = await asyncio.to_thread(model.generator.embeddings, as_texts(given[0][1], "The text"))
        caller.succeed(self._dialect.embeddings(request.form, model, rows) + request.tail)

    def _run_async(self, work: Coroutine[Any, Any, None], caller: Caller) -> None:
        """For a request that has to wait for something before it can join a batch."""
        if len(self._async_tasks) >= self._max_async_tasks:
            work.close()
            raise overloaded()

        def done(task: asyncio.Task[None]) -> None:
            self._async_tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                caller.fail(error)

        task = asyncio.create_task(work)
        self._async_tasks.add(task)
        task.add_done_callback(done)


async def _in_pieces(model: ServedModel, inputs: Inputs, whole: Plan, encode: Encode, caller: Caller) -> None:
    """One piece at a time, so that other requests get their turn in between."""
    model.pipeline.check_values(inputs)  # Here, so that a message counts rows from the request's first.
    pieces = []
    for start in range(0, whole.rows, model.batcher.max_rows):
        check_deadline(caller)
        piece = {name: array[start : start + model.batcher.max_rows] for name, array in inputs.items()}
        pieces.append(await model.outputs(piece, whole.lane.embeds))
        if any(output.shape[:1] != (rows := len(next(iter(piece.values()))),) for output in pieces[-1]):
            raise FailedPrecondition("TOO_MANY_ROWS", f"Send inputs of this shape {rows} rows at a time at most.")
    caller.succeed(encode([np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]))


async def _generate(
    replies: AsyncGenerator[GenerateResponse], write: Callable[[GenerateResponse], bytes], caller: Caller
) -> None:
    """Piece by piece to a caller on a stream, and whole to any other."""
    whole = GenerateResponse()
    async with aclosing(replies):
        async for reply in replies:
            check_deadline(caller)
            if isinstance(caller, OnStream) and not reply.finish_reason:
                await caller.send(write(reply))
            else:
                append_reply(whole, reply)
    caller.succeed(write(whole))


def _with_tail(encode: Encode, tail: bytes, outputs: Sequence[Array]) -> Any:
    return encode(outputs) + tail


def _is_view(array: Array, data: bytes) -> bool:
    return array.nbytes == len(data) and np.may_share_memory(array, np.frombuffer(data, np.uint8))
