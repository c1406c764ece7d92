"""The loaded models, and a snapshot of versions and aliases. A prediction on a loaded model needs no database."""

import asyncio
from contextlib import suppress

from netkiln.errors import Unavailable
from netkiln.inference.features import ImageFeatures
from netkiln.inference.sessions import Session
from netkiln.names import DEFAULT_ALIAS, ModelRef
from netkiln.store import Store
from netkiln.store.models import Snapshot
from netkiln_service import metrics
from netkiln_service.batcher import Batcher

REFRESH_S = 1


class ServedModel:
    def __init__(self, store: Store, ref: ModelRef) -> None:
        self.ref = ref
        manifest = store.models.get(ref).manifest
        self.classes = list(manifest.classes)
        self.features = ImageFeatures(manifest)
        with store.models.open(ref) as graph:
            session = Session(graph.read(), store.settings.serving_device)
        sizes, times = (m.labels(ref.name, ref.version) for m in (metrics.BATCH_ROWS, metrics.INFERENCE_SECONDS))

        def observe(rows: int, seconds: float) -> None:
            sizes.observe(rows)
            times.observe(seconds)

        self.batcher = Batcher(session.run, store.settings.max_batch_rows, observe)


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshot = Snapshot(frozenset(), {})
        self._refreshing = asyncio.Lock()
        self._loaded: dict[ModelRef, asyncio.Task[ServedModel]] = {}

    async def get(self, name: str) -> ServedModel:
        ref = await self._resolve(ModelRef.parse(name))
        if ref not in self._loaded:
            self._loaded[ref] = asyncio.create_task(asyncio.to_thread(ServedModel, self._store, ref))
        try:
            return await asyncio.shield(self._loaded[ref])
        except Exception:
            self._loaded.pop(ref, None)
            raise

    async def _resolve(self, ref: ModelRef) -> ModelRef:
        if ref in self._snapshot.versions:
            return ref
        if ref.version is None and (
            weights := self._snapshot.aliases.get(ref._replace(alias=ref.alias or DEFAULT_ALIAS))
        ):
            return ModelRef(ref.name, next(iter(weights)))
        return ModelRef(ref.name, (await asyncio.to_thread(self._store.models.get, ref)).version)

    async def refresh(self) -> None:
        async with self._refreshing:  # Or an older snapshot could arrive after a newer one.
            loaded = set(self._loaded)
            with suppress(Unavailable):
                self._snapshot = await asyncio.to_thread(self._store.models.snapshot)
                for deleted in loaded - self._snapshot.versions:
                    self._loaded.pop(deleted, None)

    async def keep_fresh(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(REFRESH_S)
