"""The path that every prediction takes, in any protocol and on any transport.

The first request of a form (the model, names, types, shapes and wanted outputs) is checked in full. If its bytes could
be used as they came, the form is remembered, and the next ones go straight to the batcher. Where such a request ends
with its one tensor's elements, as most do, the next ones are recognised by their start and not even parsed.
"""

import asyncio
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netkiln.errors import FailedPrecondition, InvalidInput, refuse_bad_rows
from netkiln.protocol.tensors import Array, from_bytes
from netkiln_core.kinds.base.inputs import Given, Inputs
from netkiln_service.serving import writing
from netkiln_service.serving.batcher import Encode, RequestPlan, overloaded
from netkiln_service.serving.callers import Caller, check_deadline
from netkiln_service.serving.catalog import Catalog
from netkiln_service.serving.dialect import Dialect, Parsed
from netkiln_service.serving.model import ENCODING, ServedModel, remember

_MAX_FORM_BYTES = 4096
_MAX_STARTS_PER_SIZE = 16
# A request of up to this size is taken even while large ones fill the memory for waiting requests.
_SMALL_REQUEST_BYTES = 1 << 16
_INVERT_BYTES = bytes(range(255, -1, -1))


class KnownForm(NamedTuple):
    raw_sizes: list[int] | None
    """The size of each tensor's elements, if they are the graph's inputs just as they come."""
    plan: RequestPlan


class _KnownStart(NamedTuple):
    """All of a message up to its one tensor's elements."""

    start: bytes
    model_name: str
    form_key: Any
    elements_bytes: int


class Predictor:
    def __init__(self, dialect: Dialect, catalog: Catalog, max_async_tasks: int) -> None:
        self._dialect = dialect
        self._catalog = catalog
        self._max_async_tasks = max_async_tasks
        self._async_tasks: set[asyncio.Task[None]] = set()
        self._async_bytes = 0
        self._starts_by_size: dict[int, list[_KnownStart]] = {}

    def answer(self, message: bytes, caller: Caller) -> None:
        model = None
        for start, name, key, elements_bytes in self._starts_by_size.get(len(message), ()):
            if message.startswith(start) and (route := self._catalog.routes.get(name)):
                model = route.only or route.pick()
                known = model.known_forms.get(key)
                if known and known.raw_sizes == [elements_bytes]:
                    model.batcher.submit((known.plan, (message[-elements_bytes:],), caller, None))
                    return
                break
        request = self._dialect.parse(message)
        known_key = self.submit(request, caller, model)
        start_is_new = model is None
        if known_key and start_is_new and not request.tail:
            self._learn_start(message, request, known_key)

    def submit(self, request: Parsed, caller: Caller, model: ServedModel | None = None) -> Any:
        """Returns the form's key if the form was already known."""
        name, form, raw, tail = request
        if not model:
            if not (route := self._catalog.routes.get(name)):
                self._run_async(self._load_first(request, caller), request, caller)
                return None
            model = route.pick()
        key = self, form.SerializeToString()
        known = model.known_forms.get(key)
        if known is None or known.raw_sizes != [*map(len, raw)]:
            self._check_and_submit(model, key, request, caller)
            return None
        plan = known.plan
        model.batcher.submit((plan, raw, caller, partial(_with_tail, plan.encode, tail) if tail else None))
        return key

    def _learn_start(self, message: bytes, request: Parsed, key: Any) -> None:
        if len(request.raw) != 1 or not message.endswith(request.raw[0]):
            return
        [elements] = request.raw
        start = message[: -len(elements)]
        starts = self._starts_by_size.get(len(message)) or remember(self._starts_by_size, len(message), [])
        if len(start) > _MAX_FORM_BYTES or len(starts) >= _MAX_STARTS_PER_SIZE:
            return
        # Parsing it with other elements shows that its end really is the tensor, and does not merely look the same.
        other_elements = elements.translate(_INVERT_BYTES)
        with suppress(DecodeError):
            if self._dialect.parse(start + other_elements).raw == [other_elements]:
                starts.append(_KnownStart(start, request.name, key, len(elements)))

    async def _load_first(self, request: Parsed, caller: Caller) -> None:
        route = await self._catalog.route(request.name)
        self.submit(request, caller, route.pick())

    def _check_and_submit(self, model: ServedModel, key: Any, request: Parsed, caller: Caller) -> None:
        dialect, pipeline = self._dialect, model.pipeline
        given = self._given(request)
        options = dialect.options(request.form, model)
        pipeline.check_options(options)
        if model.continues_prompts:
            answer = writing.embed_prompts if options.embedding else writing.continue_prompt
            self._run_async(answer(dialect, model, request, given, caller), request, caller)
            return
        known = model.known_forms.get(key)
        encode = known.plan.encode if known else dialect.encoder(request.form, model)

        def encode_inputs() -> Inputs:
            check_deadline(caller)
            inputs = pipeline.encode(given, options)
            if inputs.errors and (options.strict or not pipeline.answers(options).reports_bad_rows):
                refuse_bad_rows("the input", inputs.errors)
            return inputs

        def enqueue(inputs: Inputs) -> None:
            finish = partial(self._reply, encode, inputs, request.tail)
            if model.generator:
                work = writing.write_about(dialect, model, request, inputs, options, finish, caller)
                self._run_async(work, request, caller)
                return
            plan = model.plan(inputs, encode, options.embedding)
            if plan.rows > model.batcher.max_rows:
                self._run_async(_in_pieces(model, inputs, plan, finish, caller), request, caller)
                return
            _, serialised_form = key
            if len(serialised_form) <= _MAX_FORM_BYTES:
                remember(model.known_forms, key, KnownForm(_sizes_if_unchanged(request.raw, given, inputs), plan))
            model.batcher.submit((plan, list(inputs.values()), caller, finish))

        async def encode_on_thread() -> None:
            enqueue(await ENCODING.run(encode_inputs))

        if pipeline.is_slow(sum(map(len, request.raw)), given, options):
            self._run_async(encode_on_thread(), request, caller)
        else:
            enqueue(encode_inputs())

    def _given(self, request: Parsed) -> Given:
        tensors, raw = self._dialect.tensors(request.form), request.raw
        if len(tensors) != len(raw):
            raise InvalidInput(
                "BAD_TENSOR", f"The request has {len(tensors)} tensors, but raw contents for {len(raw)}."
            )
        return [
            (tensor.name, from_bytes(elements, tensor.datatype, tensor.shape))
            for tensor, elements in zip(tensors, raw, strict=True)
        ]

    def _reply(self, encode: Encode, inputs: Inputs, tail: bytes, outputs: Sequence[Array]) -> Any:
        reply = encode([outputs[0], *inputs.side_outputs, *outputs[1:]])
        if inputs.errors:
            reply = self._dialect.with_errors(reply, inputs.errors)
        if inputs.findings:
            reply = self._dialect.with_warnings(reply, inputs.findings.warnings())
        return reply + tail

    def _run_async(self, work: Coroutine[Any, Any, None], request: Parsed, caller: Caller) -> None:
        """For a request that has to wait for something before it can join a batch."""
        size_bytes = sum(map(len, request.raw))
        has_no_room = size_bytes > _SMALL_REQUEST_BYTES and self._async_bytes > self._catalog.limits.queued_bytes
        if has_no_room or len(self._async_tasks) >= self._max_async_tasks:
            work.close()
            raise overloaded()

        def done(task: asyncio.Task[None]) -> None:
            self._async_tasks.discard(task)
            self._async_bytes -= size_bytes
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                caller.fail(error)

        task = asyncio.create_task(work)
        self._async_tasks.add(task)
        self._async_bytes += size_bytes
        task.add_done_callback(done)


async def _in_pieces(model: ServedModel, inputs: Inputs, whole: RequestPlan, encode: Encode, caller: Caller) -> None:
    """Runs a request of more rows than a batch one piece at a time, so that other requests get a turn in between."""
    model.pipeline.check_values(inputs)  # Here, so that a message counts rows from the request's first.
    pieces = []
    for start in range(0, whole.rows, model.batcher.max_rows):
        check_deadline(caller)
        rows = min(model.batcher.max_rows, whole.rows - start)
        outputs = await model.outputs(inputs.sliced(start, start + rows), whole.lane.embeds, caller)
        if any(output.shape[:1] != (rows,) for output in outputs):
            raise FailedPrecondition("TOO_MANY_ROWS", f"Send inputs of this shape {rows} rows at a time at most.")
        model.batcher.limits.check_outputs(outputs, rows, whole.rows)
        pieces.append([output.copy() for output in outputs])  # The originals count toward the model's memory limit.
    caller.succeed(encode([np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]))


def _with_tail(encode: Encode, tail: bytes, outputs: Sequence[Array]) -> Any:
    return encode(outputs) + tail


def _sizes_if_unchanged(raw: list[bytes], given: Given, inputs: Inputs) -> list[int] | None:
    """The sizes of a request's tensors, if encoding left their very bytes as the graph's inputs, in the same order."""
    in_order = len(raw) == 1 or [name for name, _ in given] == list(inputs)
    return [*map(len, raw)] if in_order and all(map(_is_view, inputs.values(), raw)) else None


def _is_view(array: Array, data: bytes) -> bool:
    return array.nbytes == len(data) and np.may_share_memory(array, np.frombuffer(data, np.uint8))
