"""A serving process's view of the database: its loaded models, the names that route to them, and the valid keys.

It is refreshed in the background, so a prediction on a loaded model never waits for the database.
"""

import asyncio
import logging
import random
from collections.abc import Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from netkiln.errors import FailedPrecondition, NetkilnError, NotFound, OverLimit, Unavailable
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef
from netkiln_core.runtime.sessions import Session
from netkiln_core.store import Store
from netkiln_core.store.models import Snapshot
from netkiln_service import metrics
from netkiln_service.access import Access
from netkiln_service.serving.model import ServedModel
from netkiln_service.serving.run_limits import RunLimits
from netkiln_service.siblings import Siblings
from netkiln_service.work_queues import WorkQueue

log = logging.getLogger(__name__)

REFRESH_S = 1
RETRY_BROKEN_S = 10
# How long a deleted version may go on with the requests that it already has.
DELETED_GRACE_S = 1


class Route:
    """The loaded versions that a name stands for. There are several if an alias splits its traffic."""

    def __init__(self, models: list[ServedModel], weights: Mapping[int, float]) -> None:
        """`weights` is keyed by version number, in the same order as `models`."""
        self.models = models
        self.weights = weights
        self.only = models[0] if len(models) == 1 else None

    def pick(self) -> ServedModel:
        """The version for one request, drawn at random by weight."""
        return self.only or random.choices(self.models, list(self.weights.values()))[0]

    def heaviest(self) -> ServedModel:
        """The version with the largest weight. Of equal ones, the oldest."""

        def rank(model: ServedModel) -> tuple[float, int]:
            version = model.ref.version or 0
            return self.weights[version], -version

        return max(self.models, key=rank)


class LoadFailure(NamedTuple):
    retry_at: float
    message: str


class Catalog:
    def __init__(self, store: Store, siblings: Siblings) -> None:
        self.routes: dict[str, Route] = {}
        """By the name as callers write it, such as "m", "m:2" or "m@canary". All of a route's models are loaded."""
        self.snapshot = Snapshot(frozenset(), {})
        self.loaded: dict[ModelRef, ServedModel] = {}
        self.broken: dict[ModelRef, LoadFailure] = {}
        self.access = Access(store.keys.snapshot())
        self.limits = RunLimits.of(store.settings)
        self._store = store
        self._siblings = siblings
        self._budget_bytes = store.settings.model_budget_bytes
        # Refreshes have a thread of their own, so that no other work can keep a revoked key alive.
        self._refreshes = WorkQueue("refreshes of keys and models", threads=1, max_waiting=64)
        self._lookups = WorkQueue("look-ups of models", threads=2, max_waiting=4096)
        self._loads = WorkQueue("models to load", threads=4, max_waiting=1024)
        # This includes versions that are unloaded but still have requests.
        self._sessions: WeakKeyDictionary[Session, ModelRef] = WeakKeyDictionary()
        self._loading: dict[ModelRef, asyncio.Task[ServedModel]] = {}
        self._snapshot_lock = asyncio.Lock()
        self._refresh_tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds tasks only weakly.

    async def route(self, name: str) -> Route:
        """The route for a name. Its versions are loaded first if need be."""
        ref = ModelRef.parse(name)
        while name not in self.routes:
            if not self._weights(ref):
                # Either the name does not exist and `get` raises, listing those that do, or the snapshot is stale.
                await self._lookups.run(self._store.models.get, ref)
                await self._read_snapshot()
            await self._update_route(name)
        return self.routes[name]

    async def load(self, name: str, versions: Iterable[int]) -> list[ServedModel]:
        loads = [self._load(ModelRef(name, version)) for version in versions]
        return list(await asyncio.gather(*loads))

    async def changed(self) -> None:
        """Call this after changing the database. It returns once every process on this port serves the new state."""
        await asyncio.gather(self._refresh(), self._siblings.ask_to_refresh())

    async def refresh_forever(self) -> None:
        while True:
            # The refresh is not awaited, so that one slow load does not delay later changes to other names.
            task = asyncio.create_task(self._refresh())
            self._refresh_tasks.add(task)
            task.add_done_callback(self._refresh_tasks.discard)
            metrics.ModelMetrics.flush_all()
            await self._siblings.wait_until_asked(REFRESH_S)
            # Waits for any read of the database, so that refreshes do not pile up while it hangs.
            async with self._snapshot_lock:
                pass

    async def _refresh(self) -> None:
        with self._siblings.refreshing(), suppress(Unavailable):
            await self._read_snapshot()
            updates = [
                self._update_route(name)
                for name, route in self.routes.items()
                if route.weights != self._weights(ModelRef.parse(name))
            ]
            # A name keeps its old versions until the new ones have loaded, and also if they fail to.
            await asyncio.gather(*updates, return_exceptions=True)
            for deleted in self.loaded.keys() - self.snapshot.versions:
                self._unload(deleted)
            self._stop_deleted_versions()

    def _stop_deleted_versions(self) -> None:
        for session, ref in list(self._sessions.items()):
            if ref not in self.snapshot.versions and ref not in self.loaded:
                asyncio.get_running_loop().call_later(DELETED_GRACE_S, self._close_if_deleted, session, ref)

    def _close_if_deleted(self, session: Session, ref: ModelRef) -> None:
        """A version that was loaded just after a snapshot was read is missing from that one, but not from the next."""
        if ref not in self.snapshot.versions:
            self._sessions.pop(session, None)
            session.close(NotFound("MODEL_NOT_FOUND", f"{ref} was deleted while this request was running."))

    async def _read_snapshot(self) -> None:
        async with self._snapshot_lock:  # Without it, an older snapshot could overwrite a newer one.
            self.access.update(await self._refreshes.run(self._store.keys.snapshot))
            previous = self.snapshot
            self.snapshot = await self._refreshes.run(self._store.models.snapshot)
        for deleted in previous.versions - self.snapshot.versions:
            metrics.forget_version(deleted)

    def _weights(self, ref: ModelRef) -> Mapping[int, float]:
        """The weight of each version that `ref` stands for in the snapshot. Empty if the snapshot lacks it."""
        if ref.version is not None:
            return {ref.version: 1} if ref in self.snapshot.versions else {}
        return self.snapshot.aliases.get(ModelRef(ref.name, alias=ref.alias or DEFAULT_ALIAS), {})

    async def _update_route(self, name: str) -> None:
        """Routes a name to the versions that the snapshot gives it, and unloads old ones that no name routes to."""
        ref = ModelRef.parse(name)
        weights = self._weights(ref)
        models = await self.load(ref.name, weights)
        if weights != self._weights(ref):  # The name moved again while they were loading.
            return
        old_route = self.routes.pop(name, None)
        if models:
            self.routes[name] = Route(models, weights)
            self.loaded.update({model.ref: model for model in models})  # Loading one may have evicted another.
        if old_route:
            still_routed = {model for route in self.routes.values() for model in route.models}
            for model in set(old_route.models) - still_routed:
                self._unload(model.ref)
        self._evict_over_budget(keep=models)

    async def _load(self, ref: ModelRef) -> ServedModel:
        """Concurrent calls for one version share a single load, which goes on even if they are cancelled."""
        if model := self.loaded.get(ref):
            return model
        failure = self.broken.get(ref)
        if failure and monotonic() < failure.retry_at:
            raise FailedPrecondition("MODEL_BROKEN", failure.message)
        if ref not in self._loading:
            self._loading[ref] = asyncio.create_task(self._load_from_store(ref))
        return await asyncio.shield(self._loading[ref])

    async def _load_from_store(self, ref: ModelRef) -> ServedModel:
        loop = asyncio.get_running_loop()

        def make_room(size_bytes: int) -> None:
            self._check_fits(size_bytes)
            loop.call_soon_threadsafe(self._evict_over_budget, [], size_bytes)

        try:
            model = await self._loads.run(ServedModel, self._store, ref, make_room)
            self._check_fits(model.size_bytes)
        except Exception as error:
            does_not_exist = isinstance(error, NotFound) and error.reason == "MODEL_NOT_FOUND"
            too_many_loads = isinstance(error, OverLimit) and error.reason == "OVERLOADED"
            if does_not_exist or too_many_loads or isinstance(error, Unavailable):
                raise
            raise self._mark_broken(ref, error) from None
        finally:
            del self._loading[ref]
        log.info("%s is loaded on the %s.", ref, model.device)
        self.broken.pop(ref, None)
        self.loaded[ref] = model
        self._sessions.update(dict.fromkeys(model.sessions, ref))
        self._evict_over_budget(keep=[model])
        return model

    def _check_fits(self, size_bytes: int) -> None:
        if size_bytes > self._budget_bytes:
            raise OverLimit("MODEL_TOO_LARGE", f"It takes {size_bytes:,} bytes, more than NETKILN_MODEL_MEMORY_BYTES.")

    def _mark_broken(self, ref: ModelRef, error: Exception) -> FailedPrecondition:
        """Logs a failed load, holds off the next try, and returns the error for the caller."""
        if isinstance(error, NetkilnError):
            message = f"{ref} cannot be loaded. {error}"
            log.error("%s", message)
        else:
            message = f"{ref} cannot be loaded. See the log."
            log.error("%s", message, exc_info=error)
        self.broken[ref] = LoadFailure(monotonic() + RETRY_BROKEN_S, message)
        return FailedPrecondition("MODEL_BROKEN", message)

    def _evict_over_budget(self, keep: list[ServedModel], incoming_bytes: int = 0) -> None:
        """Unloads the least recently used models, other than `keep`, until the rest fit in the memory budget."""
        excess_bytes = incoming_bytes + sum(model.size_bytes for model in self.loaded.values()) - self._budget_bytes
        for model in sorted(self.loaded.values(), key=lambda model: model.last_used):
            if excess_bytes > 0 and model not in keep:
                excess_bytes -= model.size_bytes
                self._unload(model.ref)

    def _unload(self, ref: ModelRef) -> None:
        """Forgets a model and its routes. Requests that are already queued keep it alive until they are answered."""
        if unloaded := self.loaded.pop(ref, None):
            unloaded.known_forms.clear()  # They refer back to the model, which would keep it in memory for long.
        for name, route in list(self.routes.items()):
            if any(model.ref == ref for model in route.models):
                del self.routes[name]
