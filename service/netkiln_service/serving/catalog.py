"""Which loaded version answers to which name, and which keys are valid: all that a prediction needs of the database."""

import asyncio
import logging
import random
from collections.abc import Iterable, Mapping
from contextlib import suppress
from time import monotonic

from netkiln.errors import FailedPrecondition, NetkilnError, NotFound, OverLimit, Unavailable
from netkiln.protocol.names import DEFAULT_ALIAS, ModelRef
from netkiln_core.store import Store
from netkiln_core.store.models import Snapshot
from netkiln_core.system.machine import memory_bytes
from netkiln_service import metrics
from netkiln_service.access import Access
from netkiln_service.serving.model import ServedModel
from netkiln_service.siblings import Siblings

log = logging.getLogger(__name__)

REFRESH_S = 1
RETRY_BROKEN_S = 10


class Route:
    def __init__(self, models: list[ServedModel], weights: Mapping[int, float]) -> None:
        self.models, self.weights = models, weights
        self.only = models[0] if len(models) == 1 else None

    def pick(self) -> ServedModel:
        return self.only or random.choices(self.models, list(self.weights.values()))[0]

    def heaviest(self) -> ServedModel:
        return max(self.models, key=lambda model: (self.weights[model.ref.version or 0], -(model.ref.version or 0)))


class Catalog:
    def __init__(self, store: Store, siblings: Siblings) -> None:
        self.routes: dict[str, Route] = {}
        """By the name as callers write it. All its models are loaded."""
        self.snapshot = Snapshot(frozenset(), {})
        self.loaded: dict[ModelRef, ServedModel] = {}
        self.broken: dict[ModelRef, tuple[float, str]] = {}
        self.access = Access(store.keys.snapshot())
        self._store, self._siblings = store, siblings
        self._budget_bytes = store.settings.model_memory_bytes or memory_bytes() // 2 // (store.settings.processes or 1)
        self._loading: dict[ModelRef, asyncio.Task[ServedModel]] = {}
        self._reading = asyncio.Lock()
        self._following: set[asyncio.Task[None]] = set()

    async def route(self, name: str) -> Route:
        ref = ModelRef.parse(name)
        while name not in self.routes:
            if not self._weights(ref):
                await asyncio.to_thread(self._store.models.get, ref)  # Raises, with the names that do exist.
                await self._read_snapshot()
            await self._follow(name)
        return self.routes[name]

    async def load(self, name: str, versions: Iterable[int]) -> list[ServedModel]:
        return list(await asyncio.gather(*(self._load(ModelRef(name, version)) for version in versions)))

    async def changed(self) -> None:
        """Returns once every process on this port serves what the database now says."""
        await asyncio.gather(self._refresh(), self._siblings.ask_to_refresh())

    async def refresh_forever(self) -> None:
        while True:
            # A task of its own, so that one slow load holds back no other name.
            task = asyncio.create_task(self._refresh())
            self._following.add(task)
            task.add_done_callback(self._following.discard)
            metrics.Observer.flush_all()
            await self._siblings.wait_until_asked(REFRESH_S)
            async with self._reading:  # While the database hangs, refreshes must not pile up.
                pass

    async def _refresh(self) -> None:
        with self._siblings.refreshing(), suppress(Unavailable):
            await self._read_snapshot()
            moved = [
                name for name, route in self.routes.items() if route.weights != self._weights(ModelRef.parse(name))
            ]
            # Until its new versions are warm, or if they are broken, a name stays with the old ones.
            await asyncio.gather(*map(self._follow, moved), return_exceptions=True)
            for ref in self.loaded.keys() - self.snapshot.versions:
                self._unload(ref)

    async def _read_snapshot(self) -> None:
        async with self._reading:  # Or an older snapshot could arrive after a newer one.
            self.access.update(await asyncio.to_thread(self._store.keys.snapshot))
            before, self.snapshot = self.snapshot, await asyncio.to_thread(self._store.models.snapshot)
        for deleted in before.versions - self.snapshot.versions:
            metrics.forget_version(deleted)

    def _weights(self, ref: ModelRef) -> Mapping[int, float]:
        if ref.version is not None:
            return {ref.version: 1} if ref in self.snapshot.versions else {}
        return self.snapshot.aliases.get(ref._replace(alias=ref.alias or DEFAULT_ALIAS), {})

    async def _follow(self, name: str) -> None:
        """Points a name at what the snapshot says, and unloads what then has no name."""
        ref = ModelRef.parse(name)
        weights = self._weights(ref)
        models = await self.load(ref.name, weights)
        if weights != self._weights(ref):
            return
        before = self.routes.pop(name, None)
        if models:
            self.routes[name] = Route(models, weights)
            self.loaded.update({model.ref: model for model in models})
        named = {model for route in self.routes.values() for model in route.models}
        for model in set(before.models if before else ()) - named:
            self._unload(model.ref)
        self._make_room(keep=models)

    async def _load(self, ref: ModelRef) -> ServedModel:
        if model := self.loaded.get(ref):
            return model
        retry_at, cause = self.broken.get(ref, (0, ""))
        if monotonic() < retry_at:
            raise FailedPrecondition("MODEL_BROKEN", cause)
        if ref not in self._loading:
            self._loading[ref] = asyncio.create_task(self._load_now(ref))
        return await asyncio.shield(self._loading[ref])

    async def _load_now(self, ref: ModelRef) -> ServedModel:
        try:
            model = await asyncio.to_thread(ServedModel, self._store, ref)
            if model.size_bytes > self._budget_bytes:
                raise OverLimit(
                    "MODEL_TOO_LARGE", f"It takes {model.size_bytes:,} bytes, more than NETKILN_MODEL_MEMORY_BYTES."
                )
        except Exception as error:
            if isinstance(error, Unavailable) or (isinstance(error, NotFound) and error.reason == "MODEL_NOT_FOUND"):
                raise
            cause = f"{ref} cannot be loaded. {error if isinstance(error, NetkilnError) else 'See the log.'}"
            log.error("%s", cause, exc_info=not isinstance(error, NetkilnError))
            self.broken[ref] = monotonic() + RETRY_BROKEN_S, cause
            raise FailedPrecondition("MODEL_BROKEN", cause) from None
        finally:
            del self._loading[ref]
        log.info("%s is loaded on the %s.", ref, model.device)
        self.broken.pop(ref, None)
        self.loaded[ref] = model
        self._make_room(keep=[model])
        return model

    def _make_room(self, keep: list[ServedModel]) -> None:
        excess_bytes = sum(model.size_bytes for model in self.loaded.values()) - self._budget_bytes
        for model in sorted(self.loaded.values(), key=lambda model: model.last_used):
            if excess_bytes > 0 and model not in keep:
                excess_bytes -= model.size_bytes
                self._unload(model.ref)

    def _unload(self, ref: ModelRef) -> None:
        """Requests that are already waiting for it hold it until they have their answers."""
        self.loaded.pop(ref, None)
        for name in [name for name, route in self.routes.items() if any(one.ref == ref for one in route.models)]:
            del self.routes[name]
