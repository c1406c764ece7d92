"""One version, loaded and warm."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from netkiln.errors import InvalidInput, OverLimit, TimedOut
from netkiln.protocol.names import ModelRef
from netkiln.protocol.tensors import Array
from netkiln.protocol.version_files import DECODER_FILE
from netkiln_core.kinds.loaded_model import LoadedModel
from netkiln_core.runtime.graph_cost import cost_varies
from netkiln_core.runtime.stopping import time_limit
from netkiln_core.store import Store
from netkiln_core.system.machine import cpu_count, release_freed_memory
from netkiln_service import metrics
from netkiln_service.serving.batcher import Batcher, Encode, Lane, RequestPlan
from netkiln_service.serving.callers import Caller, FutureCaller, ask
from netkiln_service.serving.generator import Generator
from netkiln_service.serving.run_limits import RunLimits
from netkiln_service.work_queues import PredictionQueue

# Callers choose what these caches hold, so each is emptied when it has this many entries.
MAX_CACHED = 512
_TRIAL_ROWS = (1, 16)
_MAX_WARM_UP_S = 2
# What a model takes beside its sessions and files: its threads, metrics, caches and the first block of its arena.
_OVERHEAD_BYTES = 512 << 10
_MIN_MODEL_BYTES = 1 << 20

# Threads that turn files, images and long texts into a graph's inputs.
ENCODING = PredictionQueue("inputs to decode", threads=min(32, cpu_count() + 2), max_waiting=4096)


class ServedModel:
    def __init__(self, store: Store, ref: ModelRef, make_room: Callable[[int], None] = lambda _: None) -> None:
        """`make_room` is told the least memory that the model will take, before it takes that."""
        settings = store.settings
        version, graph = store.models.version(ref), store.models.graph(ref)
        make_room(len(graph))
        file_sizes = {}

        def read(file: str) -> bytes:
            content = version.read(file)
            file_sizes[file] = len(content)
            return content

        with time_limit(settings.max_run_s):  # Choosing a device runs the graph.
            loaded = LoadedModel(
                version._replace(read=read),
                graph,
                device=settings.serving_device,
                threads=max(1, cpu_count() // (settings.processes or 1)),
                trial_rows=_TRIAL_ROWS,
                embeds=True,
                run_bytes=settings.run_budget_bytes,
                max_step_s=settings.max_run_s,
            )
        # A model may well refuse made-up inputs, or find them too costly. It is served all the same.
        with suppress(InvalidInput, OverLimit, TimedOut), time_limit(min(_MAX_WARM_UP_S, settings.max_run_s)):
            loaded.try_out(rows=1)
        release_freed_memory()  # Loading makes several copies of the weights.
        self.ref = ref
        self.sessions = loaded.sessions
        self.manifest = loaded.manifest
        self.pipeline = loaded.pipeline
        self.continues_prompts = loaded.continues_prompts
        self.device = loaded.session.device
        pipeline_bytes = self.manifest.ByteSize() + sum(
            size for file, size in file_sizes.items() if file != DECODER_FILE
        )
        sessions_bytes = sum(session.size_bytes for session in self.sessions)
        self.size_bytes = max(_MIN_MODEL_BYTES, sessions_bytes + pipeline_bytes + _OVERHEAD_BYTES)
        # The graph decides and not the manifest, since a stored manifest may come from a laxer rule.
        self._cost_varies = cost_varies(graph)
        check_values, run_session = loaded.pipeline.check_values, loaded.session.run

        def run(inputs: Mapping[str, Array], embedding: bool) -> list[Array]:
            check_values(inputs)
            return run_session(inputs, embedding)

        observer = metrics.ModelMetrics(ref, self.device)
        max_rows, max_waiting = settings.max_batch_rows, settings.max_queued_requests
        self.batcher = Batcher(run, max_rows, max_waiting, observer, RunLimits.of(settings))
        self.generator = Generator(ref, loaded, max_rows, max_waiting, observer) if loaded.writer else None
        self.known_forms: dict[Any, Any] = {}
        """What `Predictor` has learnt of each form of request that it has checked."""
        self._lanes: dict[Any, Lane] = {}

    @property
    def last_used(self) -> float:
        # Beam searches and embeddings run on the sessions directly, and a long run needs memory until its end.
        last_runs = (session.last_run_ended_at for session in self.sessions)
        return max((self.generator or self.batcher).last_used, *last_runs)

    async def outputs(
        self, inputs: Mapping[str, Array], embeds: bool = False, on_behalf_of: Caller | None = None
    ) -> list[Array]:
        """Runs up to the batcher's `max_rows` rows, for code that awaits and takes no callback."""
        plan = self.plan(inputs, list, embeds)
        outputs: list[Array] = await ask(
            lambda arrays, caller: self.batcher.submit((plan, arrays, caller, None)),
            list(inputs.values()),
            FutureCaller(on_behalf_of),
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
            has_strings = any(array.dtype.hasobject for array in inputs.values())  # A shape does not bound their size.
            lane = remember(self._lanes, key, Lane(inputs, merges, self._cost_varies or has_strings, embeds))
        rows = shapes[0][0] if merges else 1
        return RequestPlan(lane, rows, sum(array.nbytes for array in inputs.values()), encode)


def remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value
