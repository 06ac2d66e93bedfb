"""Sends spans to a collector, if the standard OpenTelemetry variables name one."""

import os
from typing import TYPE_CHECKING

from tunarag.errors import MissingOptionalDependencyError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider


def provider_from_environment() -> "TracerProvider | None":
    """Not made the global provider: frameworks would then export their own spans, which hold prompts."""
    if not any(map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))):
        return None
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError as error:
        raise MissingOptionalDependencyError("Exporting spans", "otel") from error
    name = os.environ.get("OTEL_SERVICE_NAME", "tunarag")
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider
