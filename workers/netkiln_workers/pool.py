"""A worker's slots: so many for each GPU, or else for the CPU."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from netkiln_core.system.machine import cpu_count, find_gpus
from netkiln_core.system.settings import Settings
from netkiln_workers.slots import Slot


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.gpus = settings, find_gpus()
        # In this order, a GPU is only shared once all are busy.
        places = (self.gpus or [""]) * settings.jobs_per_device
        self.size = len(places)
        self._places = {self._slot(gpu, self.size): gpu for gpu in places}
        self._free, self._changed = set(self._places), threading.Condition()

    def _slot(self, gpu: str, sharing: int) -> Slot:
        threads = {"OMP_NUM_THREADS": str(max(1, cpu_count() // sharing)), "OPENBLAS_NUM_THREADS": "1"}
        return Slot(self._settings, threads, {"CUDA_VISIBLE_DEVICES": gpu} if self.gpus else {})

    @contextmanager
    def taken(self, count: int, gpus_wanted: bool) -> Iterator[list[Slot]]:
        """One on each of `count` GPUs. Where they are for the CPU, all but the first are started for the job."""
        on_gpus = gpus_wanted and count <= len(self.gpus)
        with self._changed:
            self._changed.wait_for(lambda: len(self._one_each()) >= (count if on_gpus else 1))
            own = self._one_each()[: count if on_gpus else 1]
            self._free -= set(own)
        try:
            with ExitStack() as stack:
                lent = own if on_gpus or count == 1 or not self.gpus else []  # Ranks must all be on the same kind.
                more = [self._slot("", count) for _ in range(count - len(lent))]
                for slot in more:
                    stack.callback(slot.close)
                yield [*lent, *more]
        finally:
            with self._changed:
                self._free |= set(own)
                self._changed.notify_all()

    def _one_each(self) -> list[Slot]:
        """A free slot of each device that has one, the least busy device first."""
        by_place: dict[str, list[Slot]] = {}
        for slot, place in self._places.items():
            by_place.setdefault(place, []).extend([slot] * (slot in self._free))
        return [slots[0] for slots in sorted(by_place.values(), key=len, reverse=True) if slots]

    def close(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._free) == self.size)
            while self._places:
                self._places.popitem()[0].close()
