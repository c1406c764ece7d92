"""Prometheus metrics, for the HTTP port's /metrics. Predictions update them once a batch, not once a request."""

import os
from collections.abc import Callable

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest, multiprocess, values

from netkiln.names import ModelRef

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_MODEL = ["model", "version", "device"]

CALLS = Counter("netkiln_calls", "Finished calls, but for predictions that succeeded.", ["method", "code"])
PREDICTIONS = Counter("netkiln_predictions", "Prediction requests that were run; a split one counts by piece.", _MODEL)
BATCH_ROWS = Histogram("netkiln_batch_rows", "Rows in one run of a model.", _MODEL, buckets=[2**n for n in range(11)])
INFERENCE_SECONDS = Histogram(
    "netkiln_inference_seconds", "Time for one run of a model.", _MODEL, buckets=[25e-6 * 4**n for n in range(10)]
)
_BY_MODEL = PREDICTIONS, BATCH_ROWS, INFERENCE_SECONDS


def share_through(folder: str) -> None:
    """Makes this process and its children keep their figures in files, so that any of them can give the sum."""
    os.environ[FOLDER_VARIABLE] = folder
    values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]


def exposition() -> bytes:
    if FOLDER_VARIABLE not in os.environ:
        return generate_latest(REGISTRY)
    multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return generate_latest(registry)


def batch_observer(ref: ModelRef, device: str) -> Callable[[int, int, float], None]:
    labels = ref.name, ref.version, device
    count, sizes, times = PREDICTIONS.labels(*labels), BATCH_ROWS.labels(*labels), INFERENCE_SECONDS.labels(*labels)

    def observe(requests: int, rows: int, seconds: float) -> None:
        count.inc(requests)
        sizes.observe(rows)
        times.observe(seconds)

    return observe


def forget(ref: ModelRef) -> None:
    """For a deleted version. Shared files cannot drop a series."""
    for metric in () if FOLDER_VARIABLE in os.environ else _BY_MODEL:
        metric.remove_by_labels({"model": ref.name, "version": str(ref.version)})
