"""OpenTelemetry spans, if OTEL_EXPORTER_OTLP_ENDPOINT is set. Otherwise nothing is imported or sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from netkiln.errors import needs_extras

traceparent: ContextVar[str] = ContextVar("traceparent", default="")
"""The current span's W3C traceparent header. A job stores the one of the call that created it, to join its trace."""
_provider: Any = None


def start_tracing(service: str) -> bool:
    """Starts exporting spans if an endpoint is configured, and returns whether it did."""
    global _provider
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return False
    with needs_extras("tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    service_name = os.environ.get("OTEL_SERVICE_NAME", service)
    _provider = TracerProvider(resource=Resource.create({"service.name": service_name}))
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=2), schedule_delay_millis=1000))
    return True


def finish_tracing() -> None:
    if _provider:
        _provider.shutdown()


def is_tracing() -> bool:
    return _provider is not None


@contextmanager
def span(name: str, parent: str, **attributes: str | int) -> Iterator[None]:
    """Records the block as a span under `parent`, which is a traceparent header.

    An error marks the span as failed. Only its reason is exported, because its message may quote users' data.
    """
    if not _provider:
        yield
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator = TraceContextTextMapPropagator()
    carrier = {"traceparent": parent}
    new_span = _provider.get_tracer("netkiln").start_span(name, propagator.extract(carrier), attributes=attributes)
    propagator.inject(carrier, trace.set_span_in_context(new_span))
    traceparent.set(carrier["traceparent"])
    try:
        yield
    except Exception as error:
        new_span.set_status(trace.StatusCode.ERROR, getattr(error, "reason", type(error).__name__))
        raise
    finally:
        new_span.end()
