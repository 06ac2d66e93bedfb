"""Tunes the model, prompt and retrieval of a chain that calls OpenAI. It stops at 64 samples or 5 cents.

pip install langchain-openai
OPENAI_API_KEY=... python examples/hosted_model.py
"""

from contextlib import closing

from handbook import QUESTIONS, search
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnablePassthrough
from langchain_openai import ChatOpenAI

from tunarag import (
    AdaptiveSearch,
    Candidate,
    Categorical,
    Contains,
    CostBudget,
    IntegerRange,
    LangChainAdapter,
    MaxSamples,
    Objective,
    ObjectiveTerm,
    Optimizer,
    Param,
    SearchSpace,
    Tunable,
    When,
)

PROMPTS = {
    "brief": "Answer in a few words.\n\n{context}\n\nQuestion: {question}",
    "quote": "Quote the sentence that answers the question.\n\n{context}\n\nQuestion: {question}",
}


def build_chain(candidate: Candidate) -> Runnable:
    settings = candidate.parameters
    prompt = ChatPromptTemplate.from_template(PROMPTS[settings["prompt"]])
    model = ChatOpenAI(model=settings["model"], temperature=0, max_retries=0)  # TunaRAG does the retrying
    retrieve = RunnablePassthrough.assign(
        context=lambda inputs: search(inputs["question"], settings["top_k"])
    )
    return retrieve.assign(answer=prompt | model | StrOutputParser())


tunable = Tunable(
    id="handbook",
    adapter=LangChainAdapter(factory=build_chain),
    space=SearchSpace(
        {
            "model": Categorical(("gpt-4o-mini", "gpt-4.1")),
            "prompt": Categorical(tuple(PROMPTS)),
            "top_k": IntegerRange(1, 6),
        },
        constraints=[When(Param("model") == "gpt-4.1", then=Param("top_k") <= 3)],
    ),
    dataset=QUESTIONS,
    evaluators=[Contains(name="accuracy")],
    objective=Objective((ObjectiveTerm("accuracy"),), limits={"cost": 0.001}),  # dollars a question
    defaults={"model": "gpt-4o-mini", "prompt": "brief", "top_k": 1},
)

if __name__ == "__main__":
    optimizer = Optimizer(
        adapter=tunable.adapter,
        strategy=AdaptiveSearch(tunable.space, seed=0),
        evaluators=tunable.evaluators,
        objective=tunable.objective,
        stop_conditions=(MaxSamples(64), CostBudget(0.05)),
    )
    with closing(optimizer):
        result = optimizer.optimize(QUESTIONS, study_name="handbook")
    if result.best_candidate is None:
        raise SystemExit(f"No winner: {result.stop_reason}")
    print(result.best_candidate.parameters, result.usage)
