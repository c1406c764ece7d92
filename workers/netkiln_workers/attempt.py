"""One attempt at a job, as the code that does the work sees it."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from netkiln.errors import Unavailable
from netkiln.v1.jobs_pb2 import Evaluation, JobResult, Progress, Quantisation, Training
from netkiln.v1.models_pb2 import Manifest
from netkiln.v1.warnings_pb2 import ResultWarning
from netkiln_core.kinds.base.job_data import JobData
from netkiln_core.store import Store
from netkiln_core.store.leases import Lease

T = TypeVar("T")


class Stopping(Exception):
    """The process was asked to stop. The job goes on in a later attempt."""


class Attempt:
    def __init__(
        self, store: Store, lease: Lease, status_fd: int, rank: int = 0, ranks: int = 1, rendezvous_path: str = ""
    ) -> None:
        """A data-parallel job has several `ranks`, which meet through a file. Only the first writes anything."""
        self.rank, self.ranks, self.rendezvous_path = rank, ranks, rendezvous_path
        self._writer, self._pending = ThreadPoolExecutor(1), deque[Future[None]]()
        self.store = store
        self.lease = lease
        self.stop_asked = False
        self.warnings: list[ResultWarning] = []
        """The job's result gets these."""
        self._status_fd = status_fd
        self._last_beat = self._quiet_until = 0.0

    def beat(self) -> None:
        """Tells the supervisor that work is going on. Cheap enough for every step."""
        if (now := time.monotonic()) - self._last_beat > 0.5:
            self._last_beat = now
            os.write(self._status_fd, b"\n")

    def tick(self) -> None:
        """A beat, at a point where stopping loses nothing worth saving."""
        if self.stop_asked:
            raise Stopping
        self.beat()

    def with_retries(self, call: Callable[[], T]) -> T:
        """Waits out an outage of the database or of S3, by repeating `call`."""
        while True:
            try:
                return call()
            except Unavailable:
                self.tick()
                time.sleep(0.5)

    def later(self, call: Callable[[], None]) -> None:
        """Runs a write on a thread, in order, so that the device does not wait for the disk or the database."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        self._pending.append(self._writer.submit(call))

    def settle(self) -> None:
        while self._pending:
            self._pending.popleft().result()

    def write(self, detail: str | Progress | ResultWarning) -> None:
        """Work does not wait for a report that cannot be written."""
        if not self.rank and time.monotonic() > self._quiet_until:
            try:
                self.lease.report(detail)
            except Unavailable:
                self._quiet_until = time.monotonic() + 0.5

    def report(self, detail: str | Progress | ResultWarning) -> None:
        self.settle()
        self.write(detail)

    def warn(self, reason: str, message: str) -> None:
        """Enters it in the job's log now, and in its result at the end."""
        if (warning := ResultWarning(reason=reason, message=message)) not in self.warnings:
            self.warnings.append(warning)
            self.report(warning)

    def warn_of(self, warnings: Iterable[ResultWarning]) -> None:
        for warning in warnings:
            self.warn(warning.reason, warning.message)

    def data(self, work: Training | Evaluation | Quantisation) -> JobData:
        """The data that `work` names. The job gets the warnings that were found when it was stored."""
        described = self.with_retries(lambda: self.store.datasets.described_for(work))
        self.warn_of(described.dataset.warnings)
        if described.labels:
            self.warn_of(described.labels.warnings)
        return JobData(
            described.dataset,
            described.labels,
            described.split,
            job=self,
            open_dataset=self.store.datasets.open,
            max_bytes=self.store.settings.max_data_bytes,
        )

    def publish(self, result: JobResult, manifest: Manifest, files: Mapping[str, bytes], promote: bool) -> None:
        self.with_retries(self.lease.renew)  # A cancelled job should leave no files behind.
        result.warnings.extend(self.warnings)
        manifest.warnings.extend(self.warnings)
        staged = self.with_retries(lambda: self.store.models.stage(manifest, files))
        try:
            self.with_retries(lambda: self.lease.succeed(result, staged, promote))
        finally:
            self.store.models.discard(staged.folder)

    def succeed(self, result: JobResult, commit: Callable[[], None] = lambda: None) -> None:
        """`commit` makes an output appear as the job ends. If the database then fails, only the ending is repeated."""
        result.warnings.extend(self.warnings)
        once = cache(commit)
        self.with_retries(lambda: self.lease.succeed(result, then=once))
