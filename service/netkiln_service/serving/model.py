"""One version, loaded and warm."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from netkiln.errors import InvalidInput
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.store import Store
from netkiln_core.system.machine import cpu_count
from netkiln_service import metrics
from netkiln_service.serving.batcher import Batcher, Encode, Lane, RequestPlan
from netkiln_service.serving.callers import ask
from netkiln_service.serving.generator import Generator

# Callers choose what these caches hold, so each is emptied when it has this many entries.
MAX_CACHED = 512
_TRIAL_ROWS = (1, 16)
_SESSION_BYTES = 1 << 20


class ServedModel:
    def __init__(self, store: Store, ref: ModelRef) -> None:
        settings = store.settings
        loaded = LoadedModel(
            store.models.version(ref),
            store.models.graph(ref),
            device=settings.serving_device,
            threads=max(1, cpu_count() // (settings.processes or 1)),
            trial_rows=_TRIAL_ROWS,
            embeds=True,
        )
        with suppress(InvalidInput):  # An imported model may well refuse made-up inputs.
            loaded.try_out(rows=1)
        pipeline, session = loaded.pipeline, loaded.session
        self.ref = ref
        self.manifest = loaded.manifest
        self.pipeline = pipeline
        self.continues_prompts = loaded.continues_prompts
        self.device = session.device
        # onnxruntime keeps both the file and the weights packed for its kernels.
        self.size_bytes = 2 * loaded.graph_bytes + _SESSION_BYTES

        def run(inputs: Mapping[str, Array], embedding: bool) -> list[Array]:
            pipeline.check_values(inputs)
            return session.run(inputs, embedding)

        observer = metrics.ModelMetrics(ref, self.device)
        max_rows, max_waiting = settings.max_batch_rows, settings.max_queued_requests
        self.batcher = Batcher(run, max_rows, max_waiting, observer)
        self.generator = Generator(ref, loaded, max_rows, max_waiting, observer) if loaded.writer else None
        self.known_forms: dict[Any, Any] = {}
        """What `Predictor` has learnt of each form of request that it has checked."""
        self._lanes: dict[Any, Lane] = {}

    @property
    def last_used(self) -> float:
        return (self.generator or self.batcher).last_used

    async def outputs(self, inputs: Mapping[str, Array], embeds: bool = False) -> list[Array]:
        """Runs up to the batcher's `max_rows` rows, for code that awaits and takes no callback."""
        plan = self.plan(inputs, list, embeds)
        outputs: list[Array] = await ask(
            lambda arrays, caller: self.batcher.submit((plan, arrays, caller, None)), list(inputs.values())
        )
        return outputs

    def plan(self, inputs: Mapping[str, Array], encode: Encode, embeds: bool) -> RequestPlan:
        shapes = [array.shape for array in inputs.values()]
        have_same_rows = all(shape[:1] == shapes[0][:1] for shape in shapes)
        none_is_empty = all(map(all, shapes))
        merges = not self.manifest.unbatched_because and have_same_rows and none_is_empty
        # Requests that can be merged share a lane whatever their number of rows.
        lane_shapes = [shape[1:] for shape in shapes] if merges else shapes
        key = merges, embeds, *lane_shapes
        lane = self._lanes.get(key)
        if not lane:
            lane = remember(self._lanes, key, Lane(inputs, merges, self.manifest.cost_varies, embeds))
        rows = shapes[0][0] if merges else 1
        return RequestPlan(lane, rows, sum(array.nbytes for array in inputs.values()), encode)


def remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value
