"""One tunable for each framework, on a stand-in for the model. Only the careful prompt gets right answers."""

from typing import TypedDict

from google.adk.agents import LlmAgent
from google.adk.runners import InMemoryRunner
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate
from langgraph.graph import START, StateGraph

from tests.service.harness import MARKER, exact, questions, tunable
from tests.support.models import PRICES, FakeAdkModel, FakeChatModel
from tunarag import (
    Categorical,
    Exploration,
    GoogleADKAdapter,
    LangChainAdapter,
    LangGraphAdapter,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    Param,
    PromotionPolicy,
    SearchSpace,
)

CAREFUL, HASTY = f"Be careful, {MARKER}.", f"Be quick, {MARKER}."


def reply(candidate):
    return str.upper if candidate.parameters["prompt"] == CAREFUL else str.lower


def chain(candidate):
    return (
        PromptTemplate.from_template("{question}") | FakeChatModel(reply=reply(candidate)) | StrOutputParser()
    )


class State(TypedDict):
    question: str
    answer: str


def graph(candidate):
    built = StateGraph(State)
    built.add_node("write", lambda state: {"answer": chain(candidate).invoke(state)})
    return built.add_edge(START, "write").compile()


def agent(candidate):
    return InMemoryRunner(LlmAgent(name="helper", model=FakeAdkModel(reply=reply(candidate))))


def declare(name, adapter, **changes):
    space = SearchSpace({"prompt": Categorical((HASTY, CAREFUL))})
    usual = {"space": space, "dataset": questions(3), "exploration": Exploration(strategy="grid")}
    return tunable(id=name, adapter=adapter, **usual | changes)


tunables = [
    declare("langchain", LangChainAdapter(factory=chain, prices=PRICES)),
    declare("langgraph", LangGraphAdapter(factory=graph, prices=PRICES)),
    declare("adk", GoogleADKAdapter(factory=agent, prices=PRICES)),
    declare("combined", LangChainAdapter(factory=chain, prices=PRICES), combined=True),
    declare("open", LangChainAdapter(factory=chain, prices=PRICES), send_outputs=True),
    declare(
        "ruled",
        LangChainAdapter(factory=chain, prices=PRICES),
        space=SearchSpace(
            {"prompt": Categorical((HASTY, CAREFUL)), "top_k": Categorical((1, 5))},
            constraints=[(Param("prompt") != CAREFUL) | (Param("top_k") * 2 > 3)],
        ),
        evaluators=[MetricEvaluator("exact@1", exact)],
        objective=Objective(
            (
                ObjectiveTerm("exact@1", 0.97),
                *(ObjectiveTerm(name, 0.01, "minimize") for name in ("cost", "latency_ms", "tokens")),
            ),
            limits={"cost": 0.0002, "latency_ms": 60_000},
        ),
        promotion_policy=PromotionPolicy(min_effect=0.01),
    ),
]
