"""Decoded data on this worker's own disk, by the content that it came from. The least recently used goes first."""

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

_DRAFT_LIFE_S = 86400


class Cache:
    def __init__(self, store: Store) -> None:
        self._store, self._root = store, store.settings.home / "cache" / "data"

    def folder(self, dataset: str, how: object, write: Callable[[Path], None]) -> Path:
        """`write` fills it if it is not there. `how` is all else that the content depends on."""
        folder = self._root / f"{dataset}.{hashlib.sha256(repr(how).encode()).hexdigest()[:16]}"
        if not folder.exists():
            self._root.mkdir(parents=True, exist_ok=True)
            draft = Path(mkdtemp(prefix=".", dir=self._root))
            try:
                write(draft)
                for file in draft.iterdir():
                    with file.open("rb") as written:
                        os.fsync(written.fileno())
                with suppress(OSError):  # Another job was quicker.
                    draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        folder.touch()
        return folder

    def prune(self) -> None:
        """Also drops what came from a data set that has been deleted. A job that has a file open can go on."""
        room = self._store.settings.cache_bytes
        for folder in sorted(self._root.glob("*"), key=lambda folder: -folder.stat().st_mtime):
            idle_s = time.time() - folder.stat().st_mtime
            room -= sum(file.stat().st_size for file in folder.iterdir())
            if (
                idle_s > _DRAFT_LIFE_S
                if folder.name.startswith(".")
                else (room < 0 and idle_s > 60) or self._is_gone(folder)
            ):
                shutil.rmtree(folder, ignore_errors=True)

    def _is_gone(self, folder: Path) -> bool:
        with suppress(NotFound):
            return not self._store.datasets.get(folder.stem)
        return True
