"""Tunes a LangChain chain, offline. A factory builds the chain for each candidate.

python examples/langchain_quickstart.py
"""

from contextlib import closing

from handbook import QUESTIONS, search
from langchain_core.runnables import Runnable, RunnablePassthrough

from tunarag import (
    Candidate,
    Categorical,
    Contains,
    GridSearch,
    IntegerRange,
    LangChainAdapter,
    Objective,
    ObjectiveTerm,
    Optimizer,
    SearchSpace,
    TokenF1,
    Tunable,
)


def build_chain(candidate: Candidate) -> Runnable:
    retrieve = RunnablePassthrough.assign(
        context=lambda inputs: search(inputs["question"], **candidate.parameters)
    )
    # Quoting the passages stands in for `prompt | model | StrOutputParser()`.
    return retrieve.assign(answer=lambda inputs: " ".join(inputs["context"]))


tunable = Tunable(
    id="handbook",
    adapter=LangChainAdapter(factory=build_chain, free=True),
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
