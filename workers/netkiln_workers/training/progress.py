"""Measures a job's throughput, and says when to report it."""

import time

from netkiln.v1.jobs_pb2 import Progress

_MIN_REPORT_INTERVAL_S = 0.5
_MAX_REPORT_INTERVAL_S = 10


class ProgressMeter:
    def __init__(self, samples: int, already_done: int = 0) -> None:
        """The work is `samples` in all. Those `already_done` by an earlier attempt do not count towards the speed."""
        self._total = samples
        self._done_at_start = already_done
        self._start = time.monotonic()
        self._last_report = self._start

    def report_is_due(self) -> bool:
        """The interval grows with the time that has passed, so that a long job's history stays small."""
        now = time.monotonic()
        interval_s = min(_MAX_REPORT_INTERVAL_S, max(_MIN_REPORT_INTERVAL_S, (now - self._start) / 100))
        return now - self._last_report >= interval_s

    def progress(self, done: int) -> Progress:
        """The report for `done` samples in all. The interval to the next report starts now."""
        self._last_report = time.monotonic()
        elapsed_s = max(self._last_report - self._start, 1e-9)
        samples_per_s = (done - self._done_at_start) / elapsed_s
        remaining_s = (self._total - done) / samples_per_s if samples_per_s else 0
        return Progress(fraction=done / self._total, samples_per_s=samples_per_s, remaining_s=remaining_s)
