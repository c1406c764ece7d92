"""Gives the memory that requests have finished with back to the system. Allocators keep it for reuse otherwise."""

import asyncio
import gc
from collections.abc import Mapping, Sequence
from time import monotonic

from netkiln.protocol.names import ModelRef
from netkiln_core.system.machine import memory_is_nearly_full, release_freed_memory, resident_bytes
from netkiln_service.serving.model import ServedModel
from netkiln_service.work_queues import WorkQueue

_CHECK_EVERY_S = 0.1
_RELEASE_EVERY_S = 2
# A full garbage collection pauses the event loop for tens of milliseconds. So there is one only when memory has changed
# by this much, and not twice in this time unless memory is running out.
_COLLECT_AFTER_BYTES = 16 << 20
_COLLECT_EVERY_S = 15


class _Collector:
    """Frees failed requests. Each is part of a reference cycle, through its error's traceback."""

    def __init__(self) -> None:
        self._collected_at, self._bytes_then = monotonic(), resident_bytes()
        self._has_changed = False

    def collect(self) -> None:
        self._has_changed |= abs(resident_bytes() - self._bytes_then) > _COLLECT_AFTER_BYTES
        if not self._has_changed:
            return
        if monotonic() < self._collected_at + _COLLECT_EVERY_S and not memory_is_nearly_full():
            gc.collect(generation=1)  # Only the objects that are new since the last collection, which is quick.
            return
        gc.collect()
        self._collected_at, self._bytes_then = monotonic(), resident_bytes()
        self._has_changed = False


async def release_memory_forever(loaded: Mapping[ModelRef, ServedModel], max_growth_bytes: int) -> None:
    """Releases memory every few seconds, and sooner if the process has grown by `max_growth_bytes` since."""
    releases = WorkQueue("releases of memory", threads=1, max_waiting=1)
    collector = _Collector()
    while True:
        released_at, bytes_at_release = monotonic(), resident_bytes()
        while monotonic() < released_at + _RELEASE_EVERY_S and resident_bytes() < bytes_at_release + max_growth_bytes:
            await asyncio.sleep(_CHECK_EVERY_S)
        collector.collect()
        # A model takes part in more than one release, since outputs that were still in use hold on to their blocks.
        used_since = released_at - 2 * _RELEASE_EVERY_S
        await releases.run(_release, [model for model in loaded.values() if model.last_used > used_since])


def _release(models: Sequence[ServedModel]) -> None:
    for model in models:
        for session in model.sessions:
            session.release_memory()
    release_freed_memory()
