import asyncio
import contextvars
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnableLambda
from pytest import approx

from tests.support.models import MODEL, PRICES, FakeChatModel
from tunarag import AdapterError, LangChainAdapter, Price, UsageRecord, ValueStatus
from tunarag.metering import Meter, current_meter
from tunarag.threads import in_thread

CALL = 0.00012
question = RunnableLambda(lambda given: given["question"])


def spend_of(model, prices=PRICES, free=False):
    with Meter("judge", prices) as meter:
        model.invoke("q")
    return meter.spend(free)


def totals(spend):
    return spend.input_tokens, spend.output_tokens, spend.cost


def test_token_classes():
    model = FakeChatModel(input_tokens=1000, cached_tokens=800, output_tokens=100)
    (record,) = spend_of(model).records
    assert record == UsageRecord("judge", 1000, 100, 0.0016, pricing_version="own")
    assert spend_of(model, {MODEL: Price(2, 8)}).cost == approx(0.0028)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (FakeChatModel(input_tokens=None), MODEL),
        (FakeChatModel(model="home-made"), "home-made"),
        (FakeChatModel(model="gpt-4o", cached_tokens=41), "gpt-4o"),
        (FakeListChatModel(responses=["a"]), "FakeListChatModel"),
        (FakeListLLM(responses=["a"]), "FakeListLLM"),
    ],
)
def test_unknown_cost_is_never_zero_until_the_model_is_priced_so(model, name):
    spend = spend_of(model, free=True)
    assert (spend.cost, spend.calls, spend.unpriced) == (None, 1, (name,))
    assert spend_of(model, {name: Price(0, 0)}).cost == 0


def test_one_unknown_call_makes_the_total_unknown():
    spend = spend_of(FakeChatModel() | StrOutputParser() | FakeChatModel(input_tokens=None))
    assert totals(spend) == (None, None, None)
    assert [record.cost for record in spend.records] == [approx(CALL), None]


def test_no_call_is_unknown_unless_free():
    assert totals(spend_of(RunnableLambda(len))) == (None, None, None)
    assert totals(spend_of(RunnableLambda(len), free=True)) == (0, 0, 0)


@pytest.mark.parametrize("name", ["gpt-4o", "gpt-4o-2024-08-06", "openai/gpt-4o", "models/gemini-2.5-flash"])
def test_list_prices_are_estimates_and_own_prices_win(name):
    model = FakeChatModel(model=name, input_tokens=1000, output_tokens=100)
    (record,) = spend_of(model).records
    assert record.cost == approx(0.0035 if "gpt" in name else 0.00055)
    assert record.status is ValueStatus.ESTIMATED and record.pricing_version.startswith("genai-prices ")
    assert spend_of(model, dict.fromkeys(["gpt-4o", "gemini-2.5-flash"], Price(1, 0))).cost == approx(0.001)


async def test_a_real_client(provider, sample):
    chat = pytest.importorskip("langchain_openai").ChatOpenAI

    async def run(answer, prices=None):
        model = chat(model="our-alias", base_url=provider(answer), api_key="x", max_retries=0, n=2)
        return (await sample(LangChainAdapter(question | model, prices=prices)))[1]

    assert totals(await run("ok")) == (1000, 100, approx((200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6))
    assert (await run("ok", {"our-alias": Price(2, 8, 0.5)})).cost == approx(0.0016)
    assert (await run("billed")).cost == 0.25
    refused = await run(429)
    assert (refused.calls, refused.unpriced) == (0, ())


def test_a_hit_in_the_langchain_cache_is_not_billed():
    model = FakeChatModel(cache=InMemoryCache())
    assert [spend_of(model).cost, spend_of(model).cost] == [approx(CALL), 0]


def test_calls_with_their_own_callbacks_and_batches_are_seen():
    def judge(text):
        FakeChatModel().invoke(text, {"callbacks": [BaseCallbackHandler()]})
        FakeChatModel().batch([text] * 2)
        FakeChatModel().generate([[AIMessage(text)]] * 2)

    assert spend_of(RunnableLambda(judge)).calls == 5


def test_a_broken_stream_keeps_its_usage():
    class Breaking(FakeChatModel):
        def _stream(self, *args, **kwargs):
            yield from super()._stream(*args, **kwargs)
            raise ConnectionError

    with Meter("judge", PRICES) as meter, pytest.raises(ConnectionError):
        list(Breaking().stream("q"))
    assert meter.spend().cost == approx(CALL)


async def test_spend_on_error_paths(sample):
    def parse(message):
        raise ValueError("unparsable")

    spent = 0
    for tokens, last in (2000, StrOutputParser()), (3000, parse):
        chain = question | FakeChatModel(input_tokens=tokens, output_tokens=0) | last
        output, spend = await sample(LangChainAdapter(chain, prices=PRICES))
        spent += spend.cost
    assert isinstance(output, ValueError) and spend.latency_seconds > 0
    assert spent == approx(0.010)


async def test_an_abandoned_meter_reports_the_call_under_way_and_blocks_the_next():
    started, release, late = threading.Event(), threading.Event(), []
    before, after = FakeChatModel(), FakeChatModel()
    slow = FakeChatModel(reply=lambda _: started.set() or str(release.wait(10)), input_tokens=7)
    chain = before | StrOutputParser() | slow | StrOutputParser() | after
    with Meter("pipeline", PRICES) as meter:
        running = asyncio.ensure_future(in_thread(chain.invoke, "q"))
    await in_thread(started.wait, 10)
    meter.abandon(late.append)
    release.set()
    with pytest.raises(AdapterError, match="given up"):
        await running
    assert (meter.spend().input_tokens, [record.input_tokens for record in late]) == (40, [7])
    assert after.prompts == []


def test_a_worker_that_outlives_its_sample_is_still_served_and_metered():
    late = []
    with Meter("pipeline", PRICES) as meter:
        worker = contextvars.copy_context()
    meter.abandon(late.append, block=False)
    worker.run(FakeChatModel().invoke, "q")
    assert [record.cost for record in late] == [approx(CALL)]


def test_meters_nest_and_end():
    with Meter("outer", PRICES) as outer:
        inner = spend_of(FakeChatModel())
        assert current_meter() is outer
    FakeChatModel().invoke("q")
    assert (inner.calls, outer.spend().calls, current_meter()) == (1, 0, None)


async def test_a_message_in_the_output_is_counted_once(sample):
    def unseen(given):
        with ThreadPoolExecutor() as pool:  # which does not carry the context
            reply = pool.submit(FakeChatModel().invoke, "q").result()
        state = {"again": {"usage_metadata": reply.usage_metadata}, "messages": [reply, reply], "old": given}
        state["itself"] = state
        return state

    history = FakeChatModel(input_tokens=999).invoke("earlier")
    seen = LangChainAdapter(question | FakeChatModel(), prices=PRICES)
    hidden = LangChainAdapter(RunnableLambda(unseen), input_mapper=lambda *_: [history])
    assert totals((await sample(seen))[1]) == (40, 5, approx(CALL))
    assert totals((await sample(hidden))[1]) == (40, 5, None)


@pytest.mark.parametrize(
    ("model", "stated", "expected"),
    [
        (MODEL, [UsageRecord("bill", 41, 6, 0.5)], (41, 6, 0.5)),
        ("home-made", [UsageRecord("bill", cost=0.5)], (40, 5, 0.5)),
        ("home-made", [UsageRecord("model", 41, 6), UsageRecord("bill", cost=0.5)], (41, 6, 0.5)),
        (MODEL, [UsageRecord("model", 41, 6)], (41, 6, approx(CALL))),
        ("home-made", [UsageRecord("model", 41, 6)], (41, 6, None)),
        ("home-made", UsageRecord(MODEL, 1000, 0), (1000, 0, approx(0.002))),
        (MODEL, [], (40, 5, approx(CALL))),
    ],
)
async def test_each_amount_from_a_usage_mapper_replaces_the_metered_one(sample, model, stated, expected):
    chain = question | FakeChatModel(model=model)
    _, spend = await sample(LangChainAdapter(chain, usage_mapper=lambda _: stated, prices=PRICES))
    assert totals(spend) == expected
    assert spend.unpriced == (() if spend.cost else (model,))
    assert sum(record.input_tokens or 0 for record in spend.records) == spend.input_tokens
    assert sum(record.cost or 0 for record in spend.records) == approx(spend.cost or 0)


async def test_added_usage_joins_the_metered(sample):
    def rerank(given):
        current_meter().add(UsageRecord("reranker", cost=0.002, latency_seconds=0.0))
        return "q"

    _, spend = await sample(LangChainAdapter(rerank | FakeChatModel(), prices=PRICES))
    assert totals(spend) == (40, 5, approx(CALL + 0.002))
    assert spend.latency_seconds == spend.records[-1].latency_seconds


async def test_capture_can_be_turned_off(sample):
    _, spend = await sample(LangChainAdapter(question | FakeChatModel(), capture_message_usage=False))
    assert [record.component for record in spend.records] == ["langchain.runnable"]


@pytest.mark.parametrize("prices", [(-1, 1), (1, float("nan")), (1, 1, "2")])
def test_bad_prices(prices):
    with pytest.raises(ValueError, match="price must be"):
        Price(*prices)


def test_nothing_heavy_is_imported_unasked():
    program = """
import sys
from tunarag import GoogleADKAdapter, LangGraphAdapter, MissingOptionalDependencyError, RetryPolicy
from tunarag.metering import Meter
with Meter("judge") as meter:
    meter.spend()
assert not {"genai_prices", "langchain_core", "langgraph", "google.adk"} & set(sys.modules)
sys.modules["langgraph"] = sys.modules["google"] = None
for adapter in GoogleADKAdapter, LangGraphAdapter:
    try:
        adapter(factory=print)
    except MissingOptionalDependencyError as error:
        print(error.details["extra"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["google-adk", "langgraph"], done.stderr
