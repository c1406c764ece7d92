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
from netkiln.protocol.tensors import Array
from netkiln.v1.models_pb2 import ModelUsage
from netkiln_core.store import workers
from netkiln_core.store.database import Database, now
from netkiln_core.store.tables import jobs

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_MODEL_LABELS = ["model", "version", "device"]
_BUCKETS_S = [25e-6 * 2**n for n in range(20)]  # From 25 microseconds to 13 seconds.
_FLUSH_AFTER_REQUESTS = 1024

CALLS = Counter("netkiln_calls", "Finished calls, but for predictions that succeeded.", ["method", "code"])
PREDICTIONS = Counter(
    "netkiln_predictions", "Prediction requests that were run; a split one counts by piece.", _MODEL_LABELS
)
BATCH_ROWS = Histogram(
    "netkiln_batch_rows", "Rows in one run of a model.", _MODEL_LABELS, buckets=[2**n for n in range(11)]
)
INFERENCE_SECONDS = Histogram(
    "netkiln_inference_seconds", "Time for one run of a model.", _MODEL_LABELS, buckets=_BUCKETS_S
)
QUEUE_SECONDS = Histogram(
    "netkiln_queue_seconds", "How long a request waits for its run.", _MODEL_LABELS, buckets=_BUCKETS_S
)
REQUEST_SECONDS = Histogram(
    "netkiln_request_seconds", "From joining the queue to the answer.", _MODEL_LABELS, buckets=_BUCKETS_S
)
_PER_MODEL_METRICS: Any = PREDICTIONS, BATCH_ROWS, INFERENCE_SECONDS, QUEUE_SECONDS, REQUEST_SECONDS


def enable_multiprocess_mode(folder: str) -> None:
    """Makes this process and its children keep their metrics in files in `folder`, so that each can report the sum."""
    os.environ[FOLDER_VARIABLE] = folder
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


class ModelMetrics:
    """Records the metrics of one model version.

    Calling `Histogram.observe` for each request would cost more than a small model does. So the requests' times are
    buffered, and added to the histograms in bulk.
    """

    _instances: ClassVar["WeakSet[ModelMetrics]"] = WeakSet()

    def __init__(self, ref: ModelRef, device: str) -> None:
        labels = ref.name, ref.version, device
        self._predictions = PREDICTIONS.labels(*labels)
        self._batch_rows = BATCH_ROWS.labels(*labels)
        self._inference_seconds = INFERENCE_SECONDS.labels(*labels)
        self._queue_seconds = QUEUE_SECONDS.labels(*labels)
        self._request_seconds = REQUEST_SECONDS.labels(*labels)
        self._arrivals: list[float] = []  # For each buffered request.
        self._batches: list[tuple[int, float, float]] = []  # For each of their batches: its requests, start and end.
        self._instances.add(self)

    def record_run(self, rows: int, seconds: float) -> None:
        """Records one run of the model."""
        self._batch_rows.observe(rows)
        self._inference_seconds.observe(seconds)

    def record_requests(self, arrivals: Sequence[float], started: float, ended: float) -> None:
        """Records the requests of one batch: when each arrived, and when the batch started and ended."""
        self._predictions.inc(len(arrivals))
        self._arrivals += arrivals
        self._batches.append((len(arrivals), started, ended))
        if len(self._arrivals) > _FLUSH_AFTER_REQUESTS:
            self._flush()

    def _flush(self) -> None:
        request_counts, starts, ends = zip(*self._batches, strict=True)
        arrivals = np.array(self._arrivals)
        self._arrivals = []
        self._batches = []
        _observe_many(self._queue_seconds, np.repeat(starts, request_counts) - arrivals)
        _observe_many(self._request_seconds, np.repeat(ends, request_counts) - arrivals)

    @classmethod
    def flush_all(cls) -> None:
        """Adds all buffered times to the histograms. Call it on the event loop, since the buffers have no lock."""
        for observer in list(cls._instances):
            if observer._batches:
                observer._flush()


def _observe_many(histogram: Any, seconds: Array) -> None:
    """prometheus_client cannot observe many values at once, so this updates the histogram's private counters."""
    histogram._sum.inc(float(seconds.sum()))
    bucket_indexes = np.searchsorted(_BUCKETS_S, seconds)
    counts = np.bincount(bucket_indexes).tolist()
    for bucket, count in zip(histogram._buckets, counts, strict=False):
        bucket.inc(count)


class _ClusterCollector(Collector):
    """Metrics of jobs and workers. They come from the database, so every service reports the same values."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        by_state = select(jobs.c.state, func.count(), func.min(jobs.c.created)).group_by(jobs.c.state)
        try:
            with self._database.read() as connection:
                time = now(connection)
                live_workers = workers.alive(connection)
                rows = connection.execute(by_state).all()
        except Unavailable:
            yield GaugeMetricFamily("netkiln_database_up", "Whether the database answers.", 0)
            return
        yield GaugeMetricFamily("netkiln_database_up", "Whether the database answers.", 1)

        oldest_by_state = {state: oldest for state, _, oldest in rows}
        oldest_queued_s = time - oldest_by_state.get("QUEUED", time)
        yield GaugeMetricFamily("netkiln_oldest_queued_seconds", "The age of the oldest queued job.", oldest_queued_s)

        count_by_state = {state: count for state, count, _ in rows}
        job_counts = GaugeMetricFamily(
            "netkiln_jobs", "Jobs and their parts. A waiting one waits for its parts.", labels=["state"]
        )
        for state in ("QUEUED", "RUNNING", "WAITING", "SUCCEEDED", "FAILED", "CANCELLED"):
            job_counts.add_metric([state.lower()], count_by_state.get(state, 0))
        yield job_counts

        worker_counts = GaugeMetricFamily("netkiln_workers", "Live workers that take each queue.", labels=["queue"])
        for queue in workers.QUEUES:
            worker_counts.add_metric([queue], sum(queue in worker.queues for worker in live_workers))
        yield worker_counts


def _is_multiprocess() -> bool:
    return FOLDER_VARIABLE in os.environ


def _registry_of_all_processes() -> CollectorRegistry:
    if not _is_multiprocess():
        return REGISTRY
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return registry


def exposition(database: Database) -> bytes:
    """All metrics, in Prometheus's text format."""
    return generate_latest(_registry_of_all_processes()) + generate_latest(_ClusterCollector(database))


def usage(ref: ModelRef) -> ModelUsage:
    """The cumulative histogram of one version's request times, summed over devices."""
    requests_by_bound: defaultdict[float, int] = defaultdict(int)
    for family in _registry_of_all_processes().collect():
        for sample in family.samples:
            if sample.name != "netkiln_request_seconds_bucket":
                continue
            if ModelRef(sample.labels["model"], int(sample.labels["version"])) == ref:
                requests_by_bound[float(sample.labels["le"])] += int(sample.value)
    requests = [requests_by_bound[bound] for bound in sorted(requests_by_bound)]
    return ModelUsage(bounds_s=_BUCKETS_S, requests=requests)


def forget_version(ref: ModelRef) -> None:
    """Removes a deleted version's label sets. In multiprocess mode they stay, since the library cannot remove them."""
    if _is_multiprocess():
        return
    for metric in _PER_MODEL_METRICS:
        metric.remove_by_labels({"model": ref.name, "version": str(ref.version)})
