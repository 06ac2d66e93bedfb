import asyncio
import threading

import cloudpickle
import pytest
from google.adk.agents import BaseAgent, LlmAgent
from google.adk.apps import App
from google.adk.events import Event
from google.adk.models import LlmResponse
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow
from google.genai import types

from tests.support.models import PRICES, FakeAdkModel, FakeChatModel
from tunarag import AdapterError, Candidate, ConfigurationError, GoogleADKAdapter, UsageRecord
from tunarag.failures import Failure
from tunarag.fingerprints import fingerprint_of

USAGE = types.GenerateContentResponseUsageMetadata(prompt_token_count=3, candidates_token_count=4)


def agent(name="agent", tools=(), instruction="", **model):
    return LlmAgent(name=name, model=FakeAdkModel(**model), tools=list(tools), instruction=instruction)


def adapter_of(root, **options):
    return GoogleADKAdapter(InMemoryRunner(app=App(name="app", root_agent=root)), prices=PRICES, **options)


def said(text, **part):
    return types.Content(role="model", parts=[types.Part(text=text, **part)])


def yielding(*events):
    class Custom(BaseAgent):
        async def _run_async_impl(self, context):
            for fields in events:
                yield Event(author=self.name, **fields)

    return Custom(name="custom")


def responding(*responses):
    class Model(FakeAdkModel):
        async def generate_content_async(self, llm_request, stream=False):
            for fields in responses:
                yield LlmResponse(**fields)

    return LlmAgent(name="agent", model=Model())


async def test_thinking_is_billed_and_not_answered():
    adapter = adapter_of(
        agent(reply=str.upper, input_tokens=1000, cached_tokens=800, output_tokens=20, thought_tokens=80)
    )
    output, (model, runner) = await adapter.run(Candidate({"k": 1}), "why?")
    assert output == {"answer": "WHY?"}
    assert model == UsageRecord("google_adk.model", 1000, 100, 0.0016, pricing_version="own")
    assert runner.component == "google_adk.runner" and runner.latency_seconds > 0


async def test_thoughts_already_in_the_answers_count_are_not_added(sample):
    usage = USAGE.model_copy(update={"thoughts_token_count": 2, "total_token_count": 7})
    _, spend = await sample(adapter_of(responding({"content": said("a"), "usage_metadata": usage})))
    assert spend.output_tokens == 4


async def test_the_last_final_answer_wins_and_every_call_is_metered(sample):
    helper = AgentTool(agent("helper", input_tokens=1000))
    checker = agent("checker", [helper], reply="14", tool="helper", tool_args={"request": "check"})
    adapter = adapter_of(Workflow(name="flow", edges=[("START", agent("drafter", reply="12"), checker)]))
    for output, spend in await asyncio.gather(*(sample(adapter) for _ in range(5))):
        assert (output, spend.calls, spend.input_tokens) == ({"answer": "14"}, 4, 1120)


async def test_calls_that_are_hidden_make_the_cost_unknown(sample):
    helper = AgentTool(agent("helper"), include_plugins=False)
    _, spend = await sample(adapter_of(agent(tools=[helper], tool="helper", tool_args={"request": "go"})))
    assert spend.cost is None and "include_plugins" in spend.unpriced[0]


async def test_sync_tools_run_side_by_side_and_their_langchain_calls_count(sample):
    together = threading.Barrier(8)

    def search() -> str:
        together.wait(10)
        return FakeChatModel(input_tokens=1000).invoke("q").text

    adapter = adapter_of(agent(tools=[search], tool="search"))
    results = await asyncio.gather(*(sample(adapter) for _ in range(together.parties)))
    assert {(spend.calls, spend.input_tokens) for _, spend in results} == {(3, 1080)}


async def test_a_plugin_that_rewrites_responses_hides_no_call(sample):
    class Censor(BasePlugin):
        async def after_model_callback(self, **_):
            return LlmResponse(content=said("censored"))

    runner = InMemoryRunner(app=App(name="app", root_agent=agent(), plugins=[Censor("censor")]))
    GoogleADKAdapter(runner)
    output, spend = await sample(GoogleADKAdapter(runner, prices=PRICES))
    assert (output, spend.input_tokens) == ({"answer": "censored"}, 40)


@pytest.mark.parametrize("make", [responding, yielding])
async def test_a_streamed_reply_counts_once(sample, make):
    chunk = {"content": said("a"), "usage_metadata": USAGE}
    output, spend = await sample(adapter_of(make({**chunk, "partial": True}, chunk)))
    assert (output, spend.calls, spend.input_tokens) == ({"answer": "a"}, 1, 3)


async def test_missing_usage_is_unknown_until_a_usage_mapper_states_it(sample):
    assert (await sample(adapter_of(agent(input_tokens=None))))[1].cost is None
    mapped = adapter_of(
        agent(input_tokens=None),
        usage_mapper=lambda event: [UsageRecord(event.author, cost=0.5)],
        output_mapper=lambda event: event.author,
    )
    output, spend = await sample(mapped)
    assert (output, spend.cost) == ("agent", 0.5)


@pytest.mark.parametrize(
    ("value", "expected"), [("14", {"answer": "14"}), ({"answer": "14", "documents": []},) * 2]
)
async def test_a_workflow_can_end_in_a_function(sample, value, expected):
    def finish():
        return value

    output, _ = await sample(adapter_of(Workflow(name="flow", edges=[("START", agent(), finish)])))
    assert output == expected


async def test_parameters_are_state_and_no_state_is_shared(sample):
    def count(tool_context) -> list:
        tool_context.state["user:seen"] = tool_context.state.get("user:seen", 0) + 1
        return [tool_context.state["k"], tool_context.state["user:seen"]]

    runner = InMemoryRunner(agent(tools=[count], tool="count", reply=str))
    plain = GoogleADKAdapter(runner, prices=PRICES)
    mapped = GoogleADKAdapter(
        runner, state_mapper=lambda chosen: {"k": -chosen.parameters["k"]}, prices=PRICES
    )
    assert "[3, 1]" in (await sample(plain, k=3))[0]["answer"]
    assert "[-3, 1]" in (await sample(mapped, k=3))[0]["answer"]
    with pytest.raises(ConfigurationError, match="app:k"):
        plain.check_parameters(["k", "app:k"])


async def test_an_exception_keeps_its_type_and_spend_and_stays_out_of_logs(sample, caplog):
    def search() -> str:
        raise ConnectionError("MAR" + "KER")

    error, spend = await sample(adapter_of(agent(tools=[search], tool="search")))
    assert isinstance(error, ConnectionError) and spend.input_tokens == 40
    assert caplog.records and "MARKER" not in caplog.text


@pytest.mark.parametrize(
    ("code", "retryable"), [("SAFETY", False), ("RESOURCE_EXHAUSTED", True), ("503", True)]
)
async def test_an_error_event_fails_the_sample(sample, code, retryable):
    error, spend = await sample(adapter_of(responding({"error_code": code, "error_message": "MARKER"})))
    failure = Failure.of(error, "adapter")
    assert (failure.kind, failure.retryable, spend.calls) == ("AdapterError", retryable, 0)
    assert failure.rate_limited is (code == "RESOURCE_EXHAUSTED")
    assert code in str(error) and "MARKER" not in str(error) and "MARKER" in failure.traceback


@pytest.mark.parametrize(
    "events", [[], [{}], [{"content": said("12")}, {"content": said("hm", thought=True)}]]
)
async def test_no_answer_is_a_failure(sample, events):
    assert isinstance((await sample(adapter_of(yielding(*events))))[0], AdapterError)


async def test_a_trailing_state_update_does_not_hide_the_answer(sample):
    events = {"content": said("14")}, {"actions": {"state_delta": {"done": True}}}
    assert (await sample(adapter_of(yielding(*events))))[0] == {"answer": "14"}


async def test_the_session_is_deleted_after_a_cancellation(sample):
    started = asyncio.Event()

    async def wait() -> str:
        started.set()
        await asyncio.Event().wait()

    runner = InMemoryRunner(agent(tools=[wait], tool="wait"))

    async def sessions():
        return (await runner.session_service.list_sessions(app_name=runner.app_name)).sessions

    running = asyncio.ensure_future(sample(GoogleADKAdapter(runner, prices=PRICES)))
    await started.wait()
    assert len(await sessions()) == 1
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert await sessions() == []


async def test_mistakes_are_named():
    with pytest.raises(TypeError, match="real Runner"):
        GoogleADKAdapter(agent())
    with pytest.raises(TypeError, match="query"):
        await adapter_of(agent()).run(Candidate({"k": 1}), {"text": "q"})
    with pytest.raises(TypeError, match="state_mapper"):
        await adapter_of(agent(), state_mapper=str).run(Candidate({"k": 1}), "q")


async def test_a_fingerprint_follows_the_prompt_and_not_the_runs(sample):
    used, fresh, edited = (adapter_of(yielding({"content": said(text)})) for text in "aab")
    await sample(used)
    assert fingerprint_of(used).digest == fingerprint_of(fresh).digest != fingerprint_of(edited).digest
    brief, kind = (fingerprint_of(adapter_of(agent(instruction=text))) for text in ("Be brief", "Be kind"))
    assert brief.digest != kind.digest


async def test_the_adapter_can_be_sent_to_workers(sample):
    for adapter in (
        adapter_of(agent()),
        GoogleADKAdapter(factory=lambda _: InMemoryRunner(agent()), prices=PRICES),
    ):
        await sample(adapter)
        output, spend = await sample(cloudpickle.loads(cloudpickle.dumps(adapter)))
        assert (output, spend.cost) == ({"answer": "answer"}, pytest.approx(0.00012))
