"""One version, loaded and warm."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from netkiln.errors import InvalidInput
from netkiln.inference.kinds import features_of
from netkiln.inference.prompts import Writer
from netkiln.inference.sessions import place, with_embedding
from netkiln.inference.stepping import Stepper, step_example
from netkiln.machine import cpu_count
from netkiln.names import ModelRef
from netkiln.store import Store
from netkiln.tensors import Array
from netkiln_service import metrics
from netkiln_service.serving.batcher import Batcher, Encode, Lane, Plan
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
        self.features = features = features_of(self.manifest, partial(store.models.read, ref))
        # onnxruntime keeps the file, and the weights packed for its kernels.
        self.size_bytes = 2 * len(graph) + _SESSION_BYTES
        state_shape = self.manifest.state_shape
        graph = with_embedding(graph) if self.manifest.embedding_size and not state_shape else graph
        trials = [step_example(state_shape, rows) if state_shape else features.examples(rows) for rows in _TRIAL_ROWS]
        session = place(graph, settings.serving_device, trials, max(1, cpu_count() // (settings.processes or 1)))
        self.device = session.device
        with suppress(InvalidInput):  # An imported model may well refuse made-up inputs.
            session.run(trials[0])

        def run(inputs: Mapping[str, Array], embedding: bool) -> list[Array]:
            features.check_values(inputs)
            return session.run(inputs, embedding)

        observe = metrics.Observer(ref, self.device)
        self.batcher = Batcher(run, settings.max_batch_rows, settings.max_queued_requests, observe)
        self.generator = None
        if state_shape:
            limits = settings.max_batch_rows, settings.max_queued_requests
            self.generator = Generator(ref, Stepper(session, state_shape), Writer(self.manifest), *limits, observe)
        self.known_forms: dict[Any, Any] = {}
        self._lanes: dict[Any, Lane] = {}

    @property
    def last_used(self) -> float:
        return (self.generator or self.batcher).last_used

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
