"""Tunes a LangGraph graph, offline. Its nodes read the parameters from `config["configurable"]`.

python examples/langgraph_quickstart.py
"""

from contextlib import closing
from typing import TypedDict

from handbook import QUESTIONS, search
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, StateGraph

from tunarag import (
    Categorical,
    Contains,
    GridSearch,
    IntegerRange,
    LangGraphAdapter,
    Objective,
    ObjectiveTerm,
    Optimizer,
    SearchSpace,
    TokenF1,
    Tunable,
)


class State(TypedDict, total=False):
    question: str
    context: list[str]
    answer: str


def retrieve(state: State, config: RunnableConfig) -> State:
    settings = config["configurable"]
    return {"context": search(state["question"], settings["top_k"], settings["prefix"])}


def generate(state: State) -> State:
    return {"answer": " ".join(state["context"])}  # call your model here


graph = StateGraph(State).add_sequence([retrieve, generate]).add_edge(START, "retrieve").compile()


tunable = Tunable(
    id="handbook",
    adapter=LangGraphAdapter(graph, free=True),
    space=SearchSpace({"top_k": IntegerRange(1, 4), "prefix": Categorical((4, 20))}),
    dataset=QUESTIONS,
    evaluators=[Contains(name="accuracy"), TokenF1()],
    objective=Objective((ObjectiveTerm("accuracy", weight=0.8), ObjectiveTerm("token_f1", weight=0.2))),
    defaults={"top_k": 1, "prefix": 20},
)

if __name__ == "__main__":
    optimizer = Optimizer(
        adapter=tunable.adapter,
        strategy=GridSearch(tunable.space),
        evaluators=tunable.evaluators,
        objective=tunable.objective,
    )
    with closing(optimizer):
        result = optimizer.optimize(QUESTIONS, study_name="handbook")
    print(result.best_candidate.parameters, "accuracy", result.best_trial.metric("accuracy").value)
