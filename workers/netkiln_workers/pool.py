"""A worker's slots: `jobs_per_device` of them for each GPU, or for the CPU if the machine has no GPU."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from netkiln_core.system.machine import cpu_count, find_gpus
from netkiln_core.system.settings import Settings
from netkiln_workers.slots import Slot

_CPU = ""  # In place of a GPU's id. As the value of CUDA_VISIBLE_DEVICES, it hides every GPU.


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.gpus = find_gpus()
        devices = self.gpus or [_CPU]
        self.size = len(devices) * settings.jobs_per_device
        self._device_of_slot: dict[Slot, str] = {}
        for _ in range(settings.jobs_per_device):
            for device in devices:
                self._device_of_slot[self._start_slot(device, self.size)] = device
        self._free = set(self._device_of_slot)
        self._slots_freed = threading.Condition()

    def _start_slot(self, device: str, slots_sharing_cpu: int) -> Slot:
        threads = max(1, cpu_count() // slots_sharing_cpu)
        defaults = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
        variables = {"CUDA_VISIBLE_DEVICES": device} if self.gpus else {}
        return Slot(self._settings, defaults, variables)

    @contextmanager
    def taken(self, count: int, gpus_wanted: bool) -> Iterator[list[Slot]]:
        """Waits for room, and gives one slot for each of a job's `count` processes.

        A job on GPUs gets a slot on each of `count` different GPUs. A job on the CPU reserves just one of the pool's
        slots, and temporary ones are started for its other processes.
        """
        on_gpus = gpus_wanted and count <= len(self.gpus)
        with self._reserve(count if on_gpus else 1) as reserved, ExitStack() as stack:
            # A job's processes must all use the same type of device, so CPU slots cannot be added to a GPU's slot.
            would_mix_devices = bool(self.gpus) and not on_gpus and count > 1
            slots = [] if would_mix_devices else list(reserved)
            while len(slots) < count:
                temporary = self._start_slot(_CPU, count)
                stack.callback(temporary.close)
                slots.append(temporary)
            yield slots

    @contextmanager
    def _reserve(self, count: int) -> Iterator[list[Slot]]:
        """Waits until `count` different devices have a free slot, and holds those slots during the block."""
        with self._slots_freed:
            self._slots_freed.wait_for(lambda: len(self._one_free_slot_per_device()) >= count)
            reserved = self._one_free_slot_per_device()[:count]
            self._free.difference_update(reserved)
        try:
            yield reserved
        finally:
            with self._slots_freed:
                self._free.update(reserved)
                self._slots_freed.notify_all()

    def _one_free_slot_per_device(self) -> list[Slot]:
        """The least busy device comes first, so that jobs share a GPU only when all GPUs are in use."""
        free_by_device: dict[str, list[Slot]] = {device: [] for device in self._device_of_slot.values()}
        for slot, device in self._device_of_slot.items():
            if slot in self._free:
                free_by_device[device].append(slot)
        least_busy_first = sorted(free_by_device.values(), key=len, reverse=True)
        return [slots[0] for slots in least_busy_first if slots]

    def close(self) -> None:
        """Waits for the running jobs to end, and stops every slot."""
        with self._slots_freed:
            self._slots_freed.wait_for(lambda: len(self._free) == self.size)
            while self._device_of_slot:
                slot, _ = self._device_of_slot.popitem()
                slot.close()
