"""The real RAGAS, instructor and OpenAI client. Only the provider's HTTP replies are scripted."""

import asyncio
import json
import threading

import pytest

from tests.support.models import MODEL, PRICES
from tunarag import EvaluationError, EvaluationExample, RagasEvaluator
from tunarag.failures import Failure
from tunarag.fingerprints import fingerprint_of
from tunarag.metering import Meter

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
EXAMPLE = EvaluationExample("1", "Capital?", "Paris", ("Paris is the capital.",))


def fields(output, example):
    return {
        "user_input": example.query,
        "response": output,
        "reference": example.reference_answer,
        "retrieved_contexts": example.reference_contexts,
    }


@pytest.fixture(scope="module")
def legacy():
    return pytest.importorskip("ragas.metrics")


@pytest.fixture(scope="module")
def modern():
    return pytest.importorskip("ragas.metrics.collections")


class Provider:
    """Gives each scripted reply once, a status or a JSON body, and then repeats the last."""

    def __init__(self, *replies):
        self.replies, self.requests, self.threads = list(replies), [], set()

    def __call__(self, request):
        import httpx2

        self.requests.append(json.loads(request.content))
        self.threads.add(threading.get_ident())
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, int):
            return httpx2.Response(
                reply, json={"error": {"message": "PRIVATE"}}, headers={"retry-after": "2"}
            )
        message = {"role": "assistant", "content": json.dumps(reply)}
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        body = {
            "model": MODEL,
            "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": 800}},
        }
        return httpx2.Response(200, json=body)

    def llm(self, kind, model=MODEL, key="test"):
        import httpx2
        import openai
        from langchain_openai import ChatOpenAI
        from ragas.llms import llm_factory

        options = {"api_key": key, "base_url": "http://127.0.0.1/v1", "max_retries": 0}
        transport = httpx2.MockTransport(self)
        sync, asynchronous = httpx2.Client(transport=transport), httpx2.AsyncClient(transport=transport)
        if kind == "langchain":
            return ChatOpenAI(model=model, http_client=sync, http_async_client=asynchronous, **options)
        if kind == "sync":
            return llm_factory(model, client=openai.OpenAI(http_client=sync, **options))
        return llm_factory(model, client=openai.AsyncOpenAI(http_client=asynchronous, **options))


RECALLED = {
    "classifications": [{"statement": "s", "reason": "r", "attributed": verdict} for verdict in (1, 0)]
}
JUDGES = [
    ("legacy", "langchain"),
    ("legacy", "async"),
    ("legacy", "sync"),
    ("modern", "async"),
    ("modern", "sync"),
]


@pytest.fixture(params=JUDGES, ids="-".join)
def recall(request, legacy, modern):
    family, kind = request.param

    def build(provider, **options):
        if family == "modern":
            return RagasEvaluator([modern.ContextRecall(llm=provider.llm(kind))], fields, **options)
        return RagasEvaluator([legacy.ContextRecall()], fields, llm=provider.llm(kind), **options)

    return build


async def test_both_families_score_together(legacy, modern):
    evaluator = RagasEvaluator([legacy.ExactMatch(), modern.StringPresence()], fields)
    scores = await evaluator.evaluate("It is Paris", EXAMPLE)
    assert {m.name: m.value for m in scores} == {"ragas.exact_match": 0, "ragas.string_present": 1}
    assert evaluator.metric_names == tuple(m.name for m in scores)
    unreferenced = await evaluator.evaluate("Paris", EvaluationExample("2", "q"))
    assert [(m.value, m.coverage) for m in unreferenced] == [(None, 0)] * 2


async def test_each_scoring_is_charged_for_its_own_judge(recall):
    evaluator = recall(Provider(RECALLED))

    async def scored():
        with Meter("judge", PRICES) as meter:
            [metric] = await evaluator.evaluate("Paris", EXAMPLE)
        spend = meter.spend()
        return metric.value, spend.input_tokens, spend.output_tokens, round(spend.cost, 6)

    assert await asyncio.gather(scored(), scored(), scored()) == [(0.5, 1000, 100, 0.0016)] * 3


@pytest.mark.parametrize(("status", "retryable"), [(429, True), (503, True), (401, False)])
async def test_provider_errors_surface_after_one_call(recall, status, retryable):
    provider = Provider(status)
    with pytest.raises(EvaluationError) as caught:
        await recall(provider).evaluate("Paris", EXAMPLE)
    failure = Failure.of(caught.value, "evaluation")
    assert (failure.retryable, failure.status, failure.retry_after) == (retryable, status, 2)
    assert len(provider.requests) == 1
    assert "PRIVATE" not in json.dumps(caught.value.as_dict())


async def test_other_errors_follow_raise_exceptions(recall, caplog):
    [metric] = await recall(Provider(400)).evaluate("Paris", EXAMPLE)
    assert metric.value is None
    assert "HTTP 400), so the sample has no score" in caplog.text
    with pytest.raises(EvaluationError, match="HTTP 400"):
        await recall(Provider(400), raise_exceptions=True).evaluate("Paris", EXAMPLE)


async def test_an_outage_that_ragas_swallows_is_still_retried(legacy, modern):
    def evaluator(*replies):
        return RagasEvaluator([modern.AnswerAccuracy(llm=Provider(*replies).llm("async"))], fields)

    old = RagasEvaluator([legacy.AnswerAccuracy()], fields, llm=Provider(503).llm("langchain"))
    for failing in (evaluator({"rating": 4}, 503), old):
        with pytest.raises(EvaluationError) as caught:
            await failing.evaluate("Paris", EXAMPLE)
        assert caught.value.retryable
    [recovered] = await evaluator(503, {"rating": 4}).evaluate("Paris", EXAMPLE)
    assert recovered.value == 1


async def test_a_rejected_reply_is_paid_for_and_a_sync_client_runs_off_the_loop(modern):
    provider = Provider({"wrong": "shape"}, RECALLED)
    with Meter("judge", PRICES) as meter:
        await RagasEvaluator([modern.ContextRecall(llm=provider.llm("sync"))], fields).evaluate(
            "Paris", EXAMPLE
        )
    assert meter.spend().input_tokens == 2000
    assert threading.get_ident() not in provider.threads


async def test_anthropics_cached_tokens_count_as_input(modern):
    import anthropic
    import httpx2
    from ragas.llms import llm_factory

    def reply(request):
        [tool] = json.loads(request.content)["tools"]
        content = [{"type": "tool_use", "id": "1", "name": tool["name"], "input": RECALLED}]
        usage = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
        return httpx2.Response(200, json={"model": MODEL, "content": content, "usage": usage})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(reply))
    client = anthropic.AsyncAnthropic(api_key="test", base_url="http://127.0.0.1", http_client=http)
    metric = modern.ContextRecall(llm=llm_factory(MODEL, provider="anthropic", client=client))
    metric.llm.model_args = {"max_tokens": 100}  # this client refuses RAGAS's default temperature
    with Meter("judge", PRICES) as meter:
        await RagasEvaluator([metric], fields, raise_exceptions=True).evaluate("Paris", EXAMPLE)
    assert (meter.spend().input_tokens, meter.spend().cost) == (1000, pytest.approx(0.0016))


async def test_the_users_metric_and_model_are_left_alone(legacy):
    metric, model = legacy.ContextRecall(), Provider(RECALLED).llm("langchain")
    await RagasEvaluator([metric], fields, llm=model).evaluate("Paris", EXAMPLE)
    assert (metric.llm, model.temperature, model.request_timeout) == (None, None, None)


@pytest.mark.filterwarnings("ignore:Unexpected type for token usage")
async def test_a_metric_with_embeddings(legacy):
    from langchain_core.embeddings import DeterministicFakeEmbedding

    llm = Provider({"question": "Capital?", "noncommittal": 0}).llm("langchain")
    embeddings = DeterministicFakeEmbedding(size=8)
    evaluator = RagasEvaluator([legacy.AnswerRelevancy()], fields, llm=llm, embeddings=embeddings)
    with Meter("judge", PRICES) as meter:
        [metric] = await evaluator.evaluate("Paris", EXAMPLE)
    assert (metric.value, meter.spend().input_tokens) == (pytest.approx(1), 3000)


async def test_mistakes_are_named(legacy, modern):
    for evaluator, cause in [
        (RagasEvaluator([legacy.Faithfulness()], fields), "pass llm="),
        (RagasEvaluator([modern.ExactMatch()], lambda output, example: {"response": ""}), "'reference'"),
        (RagasEvaluator([legacy.ExactMatch()], lambda output, example: 1 / 0), "ZeroDivisionError"),
        (RagasEvaluator([legacy.ExactMatch()], lambda output, example: []), "must return a mapping"),
    ]:
        with pytest.raises(EvaluationError, match=cause):
            await evaluator.evaluate("Paris", EXAMPLE)
    with pytest.raises(ValueError, match="different names"):
        RagasEvaluator([legacy.ExactMatch(), modern.ExactMatch()], fields)


async def test_the_fingerprint_survives_scoring(recall):
    provider = Provider(RECALLED)
    evaluator = recall(provider)
    before = fingerprint_of(evaluator)
    assert before.vouched
    await evaluator.evaluate("Paris", EXAMPLE)
    assert (
        before.digest == fingerprint_of(evaluator).digest == fingerprint_of(recall(Provider(RECALLED))).digest
    )


def test_the_fingerprint_follows_the_model_and_not_the_key(modern):
    def digest(**options):
        metric = modern.ContextRecall(llm=Provider(RECALLED).llm("async", **options))
        return fingerprint_of(RagasEvaluator([metric], fields)).digest

    assert digest() == digest(key="rotated") != digest(model="other")


def test_telemetry_goes_off_even_after_ragas_was_imported(legacy, monkeypatch):
    from ragas import _analytics

    # Nothing can be sent during the moment that it is on.
    monkeypatch.setattr(_analytics.requests, "post", lambda *args, **kwargs: None)
    monkeypatch.delenv("RAGAS_DO_NOT_TRACK")
    _analytics.do_not_track.cache_clear()
    assert not _analytics.do_not_track()
    RagasEvaluator([legacy.ExactMatch()], fields)
    assert _analytics.do_not_track()
