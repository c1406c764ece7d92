"""A cache of decoded data sets on the worker's own disk, which evicts the least recently used."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from netkiln.errors import NotFound
from netkiln_core.store import Store

# A folder that is still unfinished after this long was left by a job that died.
_ABANDONED_AFTER_S = 86400
# A folder that was used more recently than this is kept even over the limit, since its job may not have opened it yet.
_MIN_IDLE_S = 60


class Cache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = store.settings.home / "cache" / "data"

    def folder(self, dataset: str, options: object, write: Callable[[Path], None]) -> Path:
        """The cached folder for a data set's id. On a cache miss, `write` is called to fill it.

        The repr of `options` is part of the cache key, so it must hold everything else that the content depends on.
        """
        options_hash = hashlib.sha256(repr(options).encode()).hexdigest()[:16]
        folder = self._root / f"{dataset}.{options_hash}"
        if not folder.exists():
            self._create_atomically(folder, write)
        folder.touch()  # Eviction takes the modification time as the time of last use.
        return folder

    def _create_atomically(self, folder: Path, write: Callable[[Path], None]) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        unfinished = Path(mkdtemp(prefix=".", dir=self._root))
        try:
            write(unfinished)
            for file in unfinished.iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            with suppress(OSError):  # Another job has created the same folder meanwhile.
                unfinished.rename(folder)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)

    def prune(self) -> None:
        """Removes folders over the size limit, and those of deleted data sets. Files that are open stay readable."""
        total_bytes = 0
        for folder in sorted(self._root.glob("*"), key=lambda folder: folder.stat().st_mtime, reverse=True):
            idle_s = time.time() - folder.stat().st_mtime
            total_bytes += sum(file.stat().st_size for file in folder.iterdir())
            is_unfinished = folder.name.startswith(".")
            if is_unfinished:
                should_remove = idle_s > _ABANDONED_AFTER_S
            else:
                is_evicted = total_bytes > self._store.settings.cache_bytes and idle_s > _MIN_IDLE_S
                should_remove = is_evicted or not self._dataset_exists(folder.stem)
            if should_remove:
                shutil.rmtree(folder, ignore_errors=True)

    def _dataset_exists(self, id: str) -> bool:
        try:
            self._store.datasets.get(id)
        except NotFound:
            return False
        return True
