"""OpenTelemetry spans, if OTEL_EXPORTER_OTLP_ENDPOINT is set. Otherwise nothing is imported or sent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from netkiln.errors import needs_extras

traceparent: ContextVar[str] = ContextVar("traceparent", default="")
"""Of the span at hand, in W3C form. A job keeps that of the call which made it."""
_provider: Any = None


def start_tracing(service: str) -> bool:
    global _provider
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        return False
    with needs_extras("tracing"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    _provider = TracerProvider(resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", service)}))
    _provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=2), schedule_delay_millis=1000))
    return True


def finish_tracing() -> None:
    if _provider:
        _provider.shutdown()


def is_tracing() -> bool:
    return _provider is not None


@contextmanager
def span(name: str, parent: str, **attributes: str | int) -> Iterator[None]:
    """An error marks the span as failed, but its text stays here, since it may quote users' data."""
    if not _provider:
        yield
        return
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator, carrier = TraceContextTextMapPropagator(), {"traceparent": parent}
    own = _provider.get_tracer("netkiln").start_span(name, propagator.extract(carrier), attributes=attributes)
    propagator.inject(carrier, trace.set_span_in_context(own))
    traceparent.set(carrier["traceparent"])
    try:
        yield
    except Exception as error:
        own.set_status(trace.StatusCode.ERROR, getattr(error, "reason", type(error).__name__))
        raise
    finally:
        own.end()
