from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from tests.service.harness import MARKER, Pipeline, execute_body, ids, tunable

TRACE, PARENT = 0x0AF7651916CD43DD8448EB211C80319C, 0xB7AD6B7169203331


async def test_spans_continue_the_callers_trace_without_content(serve):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    pipeline = Pipeline(faults={"q01": [ValueError(MARKER)]})
    api = await serve(tunable(pipeline, combined=True), tracer_provider=provider)
    body = execute_body(ids(2))
    await api.ok("execute", body, headers={"traceparent": f"00-{TRACE:032x}-{PARENT:016x}-01"})
    *children, request = spans = exporter.get_finished_spans()
    assert (request.name, request.parent.span_id) == ("tunarag.execute", PARENT)
    assert request.attributes["tunarag.request_id"] == body["request_id"]
    assert [span.name for span in children] == ["tunarag.sample", "tunarag.score", "tunarag.sample"]
    assert {(span.context.trace_id, span.parent.span_id) for span in children} == {
        (TRACE, request.context.span_id)
    }
    assert children[2].status.status_code is StatusCode.ERROR
    assert not any(text in span.to_json().lower() for span in spans for text in (MARKER, "bearer"))


async def test_metrics_count_requests_samples_and_spend(serve):
    api = await serve(tunable(Pipeline(faults={"q01": [ValueError()]})))
    await api.evaluate(await api.execute(ids(4)))
    await api.client.get(f"/{MARKER}")
    text = (await api.client.get("/metrics")).text
    assert MARKER not in text
    assert {
        'tunarag_request_seconds_count{endpoint="execute",status="200"} 1.0',
        'tunarag_request_seconds_count{endpoint="other",status="404"} 1.0',
        'tunarag_samples_total{outcome="ok",tunable="rag"} 3.0',
        'tunarag_samples_total{outcome="failed",tunable="rag"} 1.0',
        'tunarag_scorings_total{outcome="ok",tunable="rag"} 3.0',
        'tunarag_tokens_total{direction="input",tunable="rag"} 160.0',
        'tunarag_queued_examples{endpoint="execute"} 0.0',
        "tunarag_spent_usd 0.04",
    } <= set(text.splitlines())
