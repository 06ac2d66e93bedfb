"""Spans and Prometheus metrics. They hold ids, numbers and the types of errors, never content."""

import contextlib
import functools
import os
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from tunarag.execution.jobs import Ran, Scored

SHARED_METRICS = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_NO_SPAN = contextlib.nullcontext(None)
_TOTALS = {
    "spent_usd": "Known spend that this database has served, by all replicas.",
    "lookahead_unused_samples": "Samples in this database that were run ahead and never asked for.",
    "lookahead_unused_usd": "Their known cost.",
}

Spanning = contextlib.AbstractContextManager[Span | None]


class Observer:
    """Without a provider of its own it uses the global one, once the program has set that."""

    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("tunarag", tracer_provider=provider)
        self._tracing = provider is not None
        self._registry = CollectorRegistry()
        self._requests = self._metric(
            Histogram, "request_seconds", "Time to answer.", "endpoint", "status", buckets=_SECONDS
        )
        self._latency = self._metric(
            Histogram, "sample_seconds", "Time of a pipeline call.", "tunable", buckets=_SECONDS
        )
        self._samples = self._metric(Counter, "samples", "Samples, by how they ended.", "tunable", "outcome")
        self._scorings = self._metric(Counter, "scorings", "Outputs scored.", "tunable", "outcome")
        self._tokens = self._metric(Counter, "tokens", "Known tokens of pipelines.", "tunable", "direction")
        self._ahead = self._metric(Counter, "lookahead_samples", "Samples run ahead.", "tunable", "event")
        self._queue = self._metric(
            Gauge, "queued_examples", "Accepted, not yet answered.", "endpoint", multiprocess_mode="livesum"
        )

    def request_span(self, headers: list[tuple[bytes, bytes]]) -> Spanning:
        if self._provider is None and not self._tracing:
            self._tracing = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        if not self._tracing:
            return _NO_SPAN
        carrier = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}
        parent = TraceContextTextMapPropagator().extract(carrier)
        return self._start("request", context=parent, kind=SpanKind.SERVER)

    def span(self, name: str, **attributes: str) -> Spanning:
        return self._start(name, attributes=_prefixed(attributes)) if self._tracing else _NO_SPAN

    def answered(self, span: Span | None, status: int, seconds: float, fields: Mapping[str, str]) -> None:
        self._requests(fields["endpoint"], status).observe(seconds)
        if span:
            span.update_name(f"tunarag.{fields['endpoint']}")
            span.set_attributes({**_prefixed(fields), "http.response.status_code": status})
            if status >= 500:
                span.set_status(StatusCode.ERROR)

    def sampled(self, span: Span | None, tunable: str, ran: Ran) -> None:
        sample = ran.sample
        self._samples(tunable, "failed" if sample.failed else "reused" if sample.reused else "ok").inc()
        if not sample.reused:
            if sample.latency_seconds is not None:
                self._latency(tunable).observe(sample.latency_seconds)
            for direction, tokens in (("input", sample.input_tokens), ("output", sample.output_tokens)):
                if tokens:
                    self._tokens(tunable, direction).inc(tokens)
        if span:
            names = "cost", "input_tokens", "output_tokens", "reused"
            span.set_attributes(_prefixed({name: getattr(sample, name) for name in names}))
            if ran.failure:
                span.set_status(StatusCode.ERROR, ran.failure.summary)

    def scored(self, span: Span | None, tunable: str, scored: Scored) -> None:
        self._scorings(tunable, "failed" if scored.failure else "ok" if scored.fresh else "reused").inc()
        if span and scored.failure:
            span.set_status(StatusCode.ERROR, scored.failure.summary)

    def ran_ahead(self, tunable: str) -> None:
        self._ahead(tunable, "run").inc()

    def handed_over(self, tunable: str) -> None:
        self._ahead(tunable, "used").inc()

    def queue_changed(self, endpoint: str, places: int) -> None:
        self._queue(endpoint).set(places)

    def exposition(self, totals: Mapping[str, float]) -> bytes:
        """With several workers it reads their files, so it blocks."""
        registry = CollectorRegistry()
        for name, value in totals.items():
            registry.register(_Constant(f"tunarag_{name}", _TOTALS[name], value))
        if SHARED_METRICS in os.environ:
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        else:
            registry.register(self._registry)
        return generate_latest(registry)

    def _start(self, name: str, **options: Any) -> Spanning:
        # An exception's message can hold content.
        return self._tracer.start_as_current_span(
            f"tunarag.{name}", record_exception=False, set_status_on_exception=False, **options
        )

    def _metric(self, kind: Any, name: str, meaning: str, *labels: str, **options: Any) -> Any:
        metric = kind(f"tunarag_{name}", meaning, labels, registry=self._registry, **options)
        return functools.cache(metric.labels)


class _Constant:
    def __init__(self, name: str, meaning: str, value: float) -> None:
        self._family = GaugeMetricFamily(name, meaning, value)

    def collect(self) -> list[GaugeMetricFamily]:
        return [self._family]


def _prefixed(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {f"tunarag.{name}": value for name, value in attributes.items() if value is not None}
