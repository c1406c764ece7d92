"""Gives the memory that requests have finished with back to the system. Allocators keep it for reuse otherwise."""

import asyncio
import gc
from collections.abc import Mapping, Sequence
from time import monotonic

from netkiln.protocol.names import ModelRef
from netkiln_core.system.machine import release_freed_memory, resident_bytes
from netkiln_service.serving.model import ServedModel
from netkiln_service.work_queues import WorkQueue

_CHECK_EVERY_S = 0.1
_RELEASE_EVERY_S = 2
# A full garbage collection pauses the event loop, so there is one only when memory has changed by this much.
_COLLECT_AFTER_BYTES = 16 << 20


async def release_memory_forever(loaded: Mapping[ModelRef, ServedModel], max_growth_bytes: int) -> None:
    """Releases memory every few seconds, and sooner if the process has grown by `max_growth_bytes` since."""
    releases = WorkQueue("releases of memory", threads=1, max_waiting=1)
    bytes_at_collection = resident_bytes()
    while True:
        released_at, bytes_at_release = monotonic(), resident_bytes()
        while monotonic() < released_at + _RELEASE_EVERY_S and resident_bytes() < bytes_at_release + max_growth_bytes:
            await asyncio.sleep(_CHECK_EVERY_S)
        if abs(resident_bytes() - bytes_at_collection) > _COLLECT_AFTER_BYTES:
            gc.collect()  # A failed request is part of a reference cycle, through its error's traceback.
            bytes_at_collection = resident_bytes()
        # A model takes part in more than one release, since outputs that were still in use hold on to their blocks.
        used_since = released_at - 2 * _RELEASE_EVERY_S
        await releases.run(_release, [model for model in loaded.values() if model.last_used > used_since])


def _release(models: Sequence[ServedModel]) -> None:
    for model in models:
        for session in model.sessions:
            session.release_memory()
    release_freed_memory()
