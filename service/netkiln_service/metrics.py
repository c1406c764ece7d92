"""Prometheus metrics, for the HTTP port's /metrics. Predictions update them once a batch, not once a request."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar
from weakref import WeakSet

import numpy as np
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest, multiprocess, values
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from netkiln.errors import Unavailable
from netkiln.protocol.names import ModelRef
from netkiln.v1.models_pb2 import ModelUsage
from netkiln_core.store import workers
from netkiln_core.store.database import Database, now
from netkiln_core.store.tables import jobs

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_MODEL = ["model", "version", "device"]
_SECONDS = [25e-6 * 2**n for n in range(20)]

CALLS = Counter("netkiln_calls", "Finished calls, but for predictions that succeeded.", ["method", "code"])
PREDICTIONS = Counter("netkiln_predictions", "Prediction requests that were run; a split one counts by piece.", _MODEL)
BATCH_ROWS = Histogram("netkiln_batch_rows", "Rows in one run of a model.", _MODEL, buckets=[2**n for n in range(11)])
INFERENCE_SECONDS = Histogram("netkiln_inference_seconds", "Time for one run of a model.", _MODEL, buckets=_SECONDS)
QUEUE_SECONDS = Histogram("netkiln_queue_seconds", "How long a request waits for its run.", _MODEL, buckets=_SECONDS)
REQUEST_SECONDS = Histogram(
    "netkiln_request_seconds", "From joining the queue to the answer.", _MODEL, buckets=_SECONDS
)
_BY_MODEL: Any = PREDICTIONS, BATCH_ROWS, INFERENCE_SECONDS, QUEUE_SECONDS, REQUEST_SECONDS


def enable_multiprocess_mode(folder: str) -> None:
    """Makes this process and its children keep their figures in files, so that any of them can give the sum."""
    os.environ[FOLDER_VARIABLE] = folder
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


class Observer:
    """One version's. Requests' times are gathered and then counted many at once, which the library has no call for."""

    _all: ClassVar["WeakSet[Observer]"] = WeakSet()

    def __init__(self, ref: ModelRef, device: str) -> None:
        self._count, self._sizes, self._runs, self._waits, self._totals = (
            one.labels(ref.name, ref.version, device) for one in _BY_MODEL
        )
        self._arrivals: list[float] = []
        self._batches: list[tuple[int, float, float]] = []
        self._all.add(self)

    def ran(self, rows: int, seconds: float) -> None:
        self._sizes.observe(rows)
        self._runs.observe(seconds)

    def answered(self, arrivals: Sequence[float], started: float, ended: float) -> None:
        self._count.inc(len(arrivals))
        self._arrivals += arrivals
        self._batches.append((len(arrivals), started, ended))
        if len(self._arrivals) > 1024:
            self._flush()

    def _flush(self) -> None:
        (counts, *moments), arrivals = zip(*self._batches, strict=True), np.array(self._arrivals)
        self._arrivals, self._batches = [], []
        histograms: Any = self._waits, self._totals
        for histogram, own in zip(histograms, moments, strict=True):
            seconds = np.repeat(own, counts) - arrivals
            histogram._sum.inc(float(seconds.sum()))
            for bucket, count in zip(
                histogram._buckets, np.bincount(np.searchsorted(_SECONDS, seconds)).tolist(), strict=False
            ):
                bucket.inc(count)

    @classmethod
    def flush_all(cls) -> None:
        """On the event loop."""
        for observer in filter(lambda one: one._batches, list(cls._all)):
            observer._flush()


class _Cluster(Collector):
    """The same from every service, since it comes from the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            with self._database.read() as connection:
                time, live = now(connection), workers.alive(connection)
                groups = select(jobs.c.state, func.count(), func.min(jobs.c.created)).group_by(jobs.c.state)
                found = {state: (count, oldest) for state, count, oldest in connection.execute(groups)}
        except Unavailable:
            yield GaugeMetricFamily("netkiln_database_up", "Whether the database answers.", 0)
            return
        yield GaugeMetricFamily("netkiln_database_up", "Whether the database answers.", 1)
        yield GaugeMetricFamily(
            "netkiln_oldest_queued_seconds",
            "The age of the oldest queued job.",
            time - found.get("QUEUED", (0, time))[1],
        )
        by_state = GaugeMetricFamily(
            "netkiln_jobs", "Jobs and their parts. A waiting one waits for its parts.", labels=["state"]
        )
        for state in ("QUEUED", "RUNNING", "WAITING", "SUCCEEDED", "FAILED", "CANCELLED"):
            by_state.add_metric([state.lower()], found.get(state, [0])[0])
        by_queue = GaugeMetricFamily("netkiln_workers", "Live workers that take each queue.", labels=["queue"])
        for queue in workers.QUEUES:
            by_queue.add_metric([queue], sum(queue in one.queues for one in live))
        yield from (by_state, by_queue)


def _of_all_processes() -> CollectorRegistry:
    registry = REGISTRY
    if FOLDER_VARIABLE in os.environ:
        multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return registry


def exposition(database: Database) -> bytes:
    return generate_latest(_of_all_processes()) + generate_latest(_Cluster(database))


def usage(ref: ModelRef) -> ModelUsage:
    """One version's request times, summed over devices."""
    requests: defaultdict[float, int] = defaultdict(int)
    for family in _of_all_processes().collect():
        for name, labels, value, *_ in family.samples:
            if name == "netkiln_request_seconds_bucket" and ModelRef(labels["model"], int(labels["version"])) == ref:
                requests[float(labels["le"])] += int(value)
    return ModelUsage(bounds_s=_SECONDS, requests=[requests[bound] for bound in sorted(requests)])


def forget_version(ref: ModelRef) -> None:
    """For a deleted version. Shared files cannot drop a series."""
    for metric in () if FOLDER_VARIABLE in os.environ else _BY_MODEL:
        metric.remove_by_labels({"model": ref.name, "version": str(ref.version)})
