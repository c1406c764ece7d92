"""Prometheus metrics, for the HTTP port's /metrics."""

from prometheus_client import Counter, Histogram

CALLS = Counter("netkiln_calls", "Finished calls.", ["method", "code"])
BATCH_ROWS = Histogram(
    "netkiln_batch_rows", "Rows in one run of a model.", ["model", "version"], buckets=[2**n for n in range(11)]
)
INFERENCE_SECONDS = Histogram(
    "netkiln_inference_seconds",
    "Time for one run of a model.",
    ["model", "version"],
    buckets=[25e-6 * 4**n for n in range(10)],
)
