import asyncio
import operator
import threading
from typing import Annotated, Any, TypedDict

import cloudpickle
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import LLM, SimpleChatModel
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    ConfigurableField,
    Runnable,
    RunnableBranch,
    RunnableLambda,
    RunnablePassthrough,
)
from langchain_core.vectorstores import InMemoryVectorStore, VectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from tests.support.models import PRICES, FakeChatModel
from tunarag import (
    AdapterError,
    Candidate,
    ConfigurationError,
    EvaluationExample,
    LangChainAdapter,
    LangGraphAdapter,
)
from tunarag.fingerprints import fingerprint_of

CANDIDATE = Candidate({"k": 3})
EXAMPLE = EvaluationExample(id="e", query="why?", reference_answer="because")
echo = RunnableLambda(lambda given, config: (given, config["configurable"]))


class State(TypedDict, total=False):
    question: str
    answer: Any
    seen: Annotated[list, operator.add]


def graph_of(*nodes, **options):
    builder = StateGraph(State).add_sequence([(f"node{index}", node) for index, node in enumerate(nodes)])
    return builder.add_edge(START, "node0").compile(**options)


async def test_run_gives_the_output_then_message_and_runnable_usage():
    adapter = LangChainAdapter(
        operator.itemgetter("question") | FakeChatModel(reply=str.upper), prices=PRICES
    )
    output, (message, runnable) = await adapter.run(CANDIDATE, EXAMPLE)
    assert output.text == "WHY?"
    assert (message.component, message.input_tokens, message.output_tokens) == ("langchain.message", 40, 5)
    assert runnable.component == "langchain.runnable" and runnable.latency_seconds > 0


@pytest.mark.parametrize(
    ("options", "example", "expected"),
    [
        ({}, EXAMPLE, ({"question": "why?"}, {"k": 3})),
        ({"input_key": "input"}, EXAMPLE, ({"input": "why?"}, {"k": 3})),
        ({"config_mapper": lambda _: None}, {"own": 1}, ({"own": 1}, {})),
        (
            {"input_mapper": lambda e, c: e.query * c.parameters["k"], "output_mapper": lambda o: o[0]},
            EXAMPLE,
            "why?" * 3,
        ),
    ],
)
async def test_mapping(options, example, expected):
    assert (await LangChainAdapter(echo, **options).run(CANDIDATE, example))[0] == expected


async def test_a_factory_gets_the_candidate_off_the_loop():
    def build(candidate):
        thread = threading.current_thread()
        return RunnableLambda(lambda _: (candidate, thread))

    (candidate, thread), _ = await LangChainAdapter(factory=build).run(CANDIDATE, EXAMPLE)
    assert candidate == CANDIDATE and thread is not threading.current_thread()


@pytest.mark.parametrize(
    ("make", "kind", "text"),
    [
        (lambda: LangChainAdapter(), ValueError, "exactly one of runnable or factory"),
        (lambda: LangGraphAdapter(echo, factory=print), ValueError, "exactly one of graph or factory"),
        (lambda: LangChainAdapter(print), TypeError, "real Runnable"),
        (lambda: LangGraphAdapter(StateGraph(State)), TypeError, "call its compile"),
        (lambda: LangChainAdapter(echo, input_key=" "), ValueError, "input_key"),
        (lambda: LangChainAdapter(echo, output_mapper=1), TypeError, "output_mapper must be callable"),
        (lambda: LangChainAdapter(factory=asyncio.sleep), TypeError, "not an async one"),
        (lambda: LangChainAdapter(echo, prices={"m": (1, 2)}), TypeError, "Price"),
        (lambda: LangChainAdapter(echo, free="no"), TypeError, "free"),
        (lambda: LangChainAdapter(factory=str), TypeError, "real Runnable"),
        (lambda: LangChainAdapter(echo, config_mapper=str), TypeError, "mapping or None"),
        (lambda: LangChainAdapter(echo, usage_mapper=list), TypeError, "only UsageRecord"),
    ],
)
async def test_mistakes_are_named(make, kind, text):
    with pytest.raises(kind, match=text):
        await make().run(CANDIDATE, EXAMPLE)


async def test_usage_by_call_shape(sample):
    async def stream(state):
        return {"answer": "".join([chunk.text async for chunk in FakeChatModel().astream(state["question"])])}

    def parse(state):
        chain = FakeChatModel(input_tokens=60, output_tokens=7, delay=0.01) | StrOutputParser()
        return {"answer": chain.invoke(state["answer"])}

    adapter = LangGraphAdapter(graph_of(stream, graph_of(parse)), prices=PRICES)
    results = await asyncio.gather(*(sample(adapter) for _ in range(30)))
    assert {(spend.input_tokens, spend.output_tokens) for _, spend in results} == {(100, 12)}
    assert [record.component for record in results[0][1].records] == [
        *["langgraph.message"] * 2,
        "langgraph.runnable",
    ]


@pytest.mark.parametrize("config_mapper", [None, lambda _: {"configurable": {"thread_id": "fixed"}}])
async def test_no_state_passes_between_examples(sample, config_mapper):
    saver = InMemorySaver()
    graph = graph_of(lambda state: {"seen": [state["question"]]}, checkpointer=saver)
    adapter = LangGraphAdapter(graph, config_mapper=config_mapper)
    results = [await sample(adapter), *await asyncio.gather(sample(adapter), sample(adapter))]
    assert [output["seen"] for output, _ in results] == [["q"]] * 3
    assert list(saver.list(None)) == []


@pytest.mark.parametrize(
    ("last", "options"),
    [(lambda _: interrupt("approve?"), {}), (lambda _: {}, {"interrupt_before": ["node1"]})],
)
async def test_an_interrupt_fails_the_sample_and_keeps_its_spend(sample, last, options):
    saver = InMemorySaver()
    graph = graph_of(lambda _: {"answer": FakeChatModel().invoke("q")}, last, checkpointer=saver, **options)
    error, spend = await sample(LangGraphAdapter(graph, prices=PRICES))
    assert isinstance(error, AdapterError) and "interrupt" in str(error)
    assert spend.calls == 1 and list(saver.list(None)) == []


def sync_pipelines(block):
    """Every place where LangChain or LangGraph would use the loop's default executor for `block`."""

    class Chat(SimpleChatModel):
        _llm_type = "sync"
        k: int = 0

        def _call(self, *args, **kwargs):
            return block(None)

    class Completion(LLM):
        _llm_type = "sync"

        def _call(self, *args, **kwargs):
            return block(None)

    class Retriever(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(block(None))]

    class Store(InMemoryVectorStore):
        asimilarity_search = VectorStore.asimilarity_search

        def similarity_search(self, *args, **kwargs):
            return [Document(block(None))]

    class Custom(Runnable):
        def invoke(self, input, config=None):
            return block(None)

    def generator(given):
        yield block(None)

    loop = asyncio.get_running_loop()

    async def on_the_users_loop(given):
        assert asyncio.get_running_loop() is loop
        return given

    step, text = RunnableLambda(block), RunnableLambda(str)
    return {
        "lambda": step,
        "generator": RunnableLambda(generator),
        "mixed": on_the_users_loop | step | on_the_users_loop,
        "lambda giving a runnable": RunnableLambda(
            lambda _: block(None) and RunnableLambda(on_the_users_loop)
        ),
        "assign": RunnablePassthrough.assign(answer=step),
        "wrapped": step.with_retry().with_config(tags=["a"]).with_fallbacks([text]),
        "branch": RunnableBranch((lambda _: True, step), text),
        "alternatives": RunnablePassthrough().configurable_alternatives(
            ConfigurableField("k"), **{"1": step}
        ),
        "chat model": text | Chat().configurable_fields(k=ConfigurableField("other")),
        "completion model": text | Completion().bind(stop=["x"]),
        "retriever": text | Retriever(),
        "vector store": text | Store(DeterministicFakeEmbedding(size=2)).as_retriever(),
        "custom": Custom(),
        "graph": graph_of(
            on_the_users_loop, graph_of(lambda state, config: {"answer": block(config["configurable"]["k"])})
        ),
    }


async def test_sync_steps_do_not_queue_on_a_loop_that_is_not_ours(sample):
    # More samples than any default executor has threads, and none can finish until all have started.
    together = threading.Barrier(34)

    def block(_):
        together.wait(10)
        return "done"

    for name, pipeline in sync_pipelines(block).items():
        adapter, before = LangChainAdapter(pipeline), repr(pipeline)
        results = await asyncio.gather(*(sample(adapter, k="1") for _ in range(together.parties)))
        assert not together.broken, name
        assert not [output for output, _ in results if isinstance(output, Exception)], name
        assert repr(pipeline) == before
    assert type(asyncio.get_running_loop()._default_executor).__module__ != "tunarag.threads"


def test_parameter_checks():
    model = FakeChatModel().configurable_fields(delay=ConfigurableField("delay"))
    (warning,) = LangChainAdapter(model).check_parameters(["delay", "dealy"])
    assert "'dealy'" in warning
    assert LangChainAdapter(echo).check_parameters(["anything"]) == []
    assert LangGraphAdapter(graph_of(echo)).check_parameters(["anything"]) == []
    with pytest.raises(ConfigurationError, match="thread_id"):
        LangGraphAdapter(factory=print).check_parameters(["k", "thread_id"])


def test_input_identity_is_what_the_pipeline_can_see():
    corrected = EvaluationExample(id="e", query="why?", reference_answer="therefore")
    plain, mapped = LangChainAdapter(echo), LangChainAdapter(echo, input_mapper=max)
    assert plain.input_identity(EXAMPLE) == plain.input_identity(corrected)
    assert mapped.input_identity(EXAMPLE) != mapped.input_identity(corrected)
    assert plain.input_identity({"own": 1}) != plain.input_identity({"own": 2})


async def test_a_fingerprint_follows_the_code_and_not_the_runs():
    def adapters():
        return [
            LangChainAdapter(RunnableLambda(lambda _: 1)),
            LangChainAdapter(RunnableLambda(lambda _: 2)),
            LangChainAdapter(RunnableLambda(lambda _: 1), identity={"index": 2}),
            LangChainAdapter(RunnableLambda(lambda _: 1), input_key="input"),
            LangChainAdapter(RunnableLambda(lambda _: 1), output_mapper=lambda output: -output),
            LangChainAdapter(factory=lambda _: RunnableLambda(lambda _: 1)),
            LangGraphAdapter(graph_of(lambda _: {"answer": 1}, checkpointer=InMemorySaver())),
            LangGraphAdapter(graph_of(lambda _: {"answer": 2}, checkpointer=InMemorySaver())),
        ]

    used = adapters()
    for adapter in used:
        await adapter.run(CANDIDATE, EXAMPLE)
    digests = [fingerprint_of(adapter).digest for adapter in adapters()]
    assert len(set(digests)) == len(digests)
    assert [fingerprint_of(adapter).digest for adapter in used] == digests


async def test_adapters_can_be_sent_to_workers(sample):
    def node(state):
        return {"answer": FakeChatModel().invoke(state["question"]).text}

    class App:
        def __init__(self):
            self.graph = graph_of(node)
            self.adapter = LangGraphAdapter(factory=lambda _: self.graph, prices=PRICES)

    for adapter in (
        LangChainAdapter(RunnableLambda(node), prices=PRICES),
        LangGraphAdapter(graph_of(graph_of(node), checkpointer=InMemorySaver()), prices=PRICES),
        App().adapter,
        LangGraphAdapter(factory=lambda _: graph_of(node), prices=PRICES),
    ):
        await sample(adapter)
        output, spend = await sample(cloudpickle.loads(cloudpickle.dumps(adapter)))
        assert (output["answer"], spend.cost) == ("answer", pytest.approx(0.00012))
