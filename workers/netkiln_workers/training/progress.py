"""How fast work is going, and when to say so."""

import time

from netkiln.v1.jobs_pb2 import Progress


class Pace:
    def __init__(self, samples: int, already_done: int = 0) -> None:
        self._samples, self._first = samples, already_done
        self._start = self._last_report = time.monotonic()

    def report_is_due(self) -> bool:
        """Twice a second at first, and every ten seconds in a long job, whose history would otherwise swell."""
        now = time.monotonic()
        return now - self._last_report >= min(10, max(0.5, (now - self._start) / 100))

    def progress(self, done: int) -> Progress:
        self._last_report = time.monotonic()
        rate = (done - self._first) / max(self._last_report - self._start, 1e-9)
        left_s = (self._samples - done) / rate if rate else 0
        return Progress(fraction=done / self._samples, samples_per_s=rate, remaining_s=left_s)
