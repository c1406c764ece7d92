"""One version, loaded and warm."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from netkiln.errors import InvalidInput
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import DECODER_FILE
from netkiln_core.kinds.registry import pipeline_of
from netkiln_core.runtime.sessions import Session, place, with_embedding
from netkiln_core.runtime.stepping import step_example
from netkiln_core.runtime.writer import Writer
from netkiln_core.store import Store
from netkiln_core.system.machine import cpu_count
from netkiln_service import metrics
from netkiln_service.serving.batcher import Batcher, Encode, Lane, Plan
from netkiln_service.serving.callers import ask
from netkiln_service.serving.generator import Generator

# Callers choose what these caches hold, so each is emptied when it has this many entries.
MAX_CACHED = 512
_TRIAL_ROWS = (1, 16)
_SESSION_BYTES = 1 << 20


class ServedModel:
    def __init__(self, store: Store, ref: ModelRef) -> None:
        settings, graph = store.settings, store.models.graph(ref)
        self.ref = ref
        self.manifest = store.models.get(ref).manifest
        self.pipeline = pipeline = pipeline_of(self.manifest, partial(store.models.read, ref))
        # onnxruntime keeps the file, and the weights packed for its kernels.
        self.size_bytes = 2 * len(graph) + _SESSION_BYTES
        state_shape, writer = self.manifest.state_shape, Writer(self.manifest) if self.manifest.state_shape else None
        threads, is_stepped = max(1, cpu_count() // (settings.processes or 1)), self.manifest.task == "generate"

        def loaded(graph: bytes, example: Callable[[int], Mapping[str, Array]]) -> Session:
            session = place(graph, settings.serving_device, list(map(example, _TRIAL_ROWS)), threads)
            with suppress(InvalidInput):  # An imported model may well refuse made-up inputs.
                session.run(example(1))
            return session

        graph = with_embedding(graph) if self.manifest.embedding_size and not is_stepped else graph
        steps = session = loaded(graph, partial(step_example, state_shape) if is_stepped else pipeline.examples)
        if writer and writer.attends:
            steps = loaded(
                decoder := store.models.read(ref, DECODER_FILE), partial(step_example, state_shape, attends=True)
            )
            self.size_bytes += 2 * len(decoder)
        self.device = session.device

        def run(inputs: Mapping[str, Array], embedding: bool) -> list[Array]:
            pipeline.check_values(inputs)
            return session.run(inputs, embedding)

        observe = metrics.Observer(ref, self.device)
        self.batcher = Batcher(run, settings.max_batch_rows, settings.max_queued_requests, observe)
        limits = settings.max_batch_rows, settings.max_queued_requests
        self.generator = Generator(ref, writer.stepper(steps), writer, *limits, observe) if writer else None
        self.known_forms: dict[Any, Any] = {}
        self._lanes: dict[Any, Lane] = {}

    @property
    def last_used(self) -> float:
        return (self.generator or self.batcher).last_used

    async def outputs(self, inputs: Mapping[str, Array], embeds: bool = False) -> list[Array]:
        """For code that would rather await. There may be `max_rows` at most."""
        plan = self.plan(inputs, list, embeds)
        found: list[Array] = await ask(
            lambda arrays, caller: self.batcher.submit((plan, arrays, caller, None)), list(inputs.values())
        )
        return found

    def plan(self, inputs: Mapping[str, Array], encode: Encode, embeds: bool) -> Plan:
        shapes = [array.shape for array in inputs.values()]
        merges = not self.manifest.unbatched_because and all(
            shape[:1] == shapes[0][:1] and all(shape) for shape in shapes
        )
        key = merges, embeds, *(shape[merges:] for shape in shapes)
        lane = self._lanes.get(key) or remember(
            self._lanes, key, Lane(inputs, merges, self.manifest.cost_varies, embeds)
        )
        return Plan(lane, shapes[0][0] if merges else 1, sum(array.nbytes for array in inputs.values()), encode)


def remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value
