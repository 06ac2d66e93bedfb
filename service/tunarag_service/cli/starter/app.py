"""A pipeline to tune. It runs as it is, with no key. Replace its parts with your own, one at a time.

tunarag check app.py       runs a few samples, and estimates a study's cost and time
tunarag optimize app.py    finds the best settings, and confirms them on held-out questions
tunarag report             writes the result as one HTML file
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

import bm25s
from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_text_splitters import RecursiveCharacterTextSplitter

from tunarag import (
    Candidate,
    Categorical,
    Contains,
    EvaluationDataset,
    IntegerRange,
    LangChainAdapter,
    MetricEvaluator,
    Objective,
    ObjectiveDirection,
    ObjectiveTerm,
    SearchSpace,
    Tunable,
)

HERE = Path(__file__).parent
DOCUMENTS = [
    Document(path.read_text(encoding="utf-8"), metadata={"source": path.stem})
    for path in sorted((HERE / "documents").glob("*.txt"))
]


def words(text: str, stemming: bool) -> list[str]:
    """Stemming here is crude: words match on their first five letters."""
    return [word[:5] if stemming else word for word in re.findall(r"\w+", text.lower())]


@cache  # candidates that differ only in top_k share an index
def build_index(chunk_size: int, overlap: float, stemming: bool) -> tuple[list[Document], Any]:
    splitter = RecursiveCharacterTextSplitter(chunk_size=chunk_size, chunk_overlap=int(chunk_size * overlap))
    chunks = splitter.split_documents(DOCUMENTS)
    index = bm25s.BM25()
    index.index([words(chunk.page_content, stemming) for chunk in chunks], show_progress=False)
    return chunks, index


def build_chain(candidate: Candidate) -> Runnable[dict[str, str], dict[str, Any]]:
    """Your pipeline, with one candidate's settings."""
    settings = candidate.parameters
    chunks, index = build_index(settings["chunk_size"], settings["overlap"], settings["stemming"])

    def answer(inputs: dict[str, str]) -> dict[str, Any]:
        scores = index.get_scores(words(inputs["question"], settings["stemming"]))
        found = [chunks[place] for place in (-scores).argsort(kind="stable")[: settings["top_k"]]]
        context = "\n\n".join(chunk.page_content for chunk in found)
        # With a model, the answer is: model.invoke(f"{context}\n\n{inputs['question']}")
        return {"answer": context, "documents": found}

    return RunnableLambda(answer)


def context_size(output: dict[str, Any], example: Any) -> float:
    """In thousands of characters. With a model, drop this and put "cost" in the objective."""
    return sum(len(chunk.page_content) for chunk in output["documents"]) / 1000


starter = Tunable(
    id="starter",
    adapter=LangChainAdapter(factory=build_chain, free=True),  # remove free=True when it calls a model
    space=SearchSpace(
        {
            "chunk_size": Categorical((250, 500, 1000, 2000, 4000)),
            "overlap": Categorical((0.05, 0.25)),  # a share of the chunk
            "stemming": Categorical((False, True)),
            "top_k": IntegerRange(1, 10),
        }
    ),
    dataset=EvaluationDataset.from_file(HERE / "questions.csv"),  # or .xlsx, .tsv, .json, .jsonl
    evaluators=[Contains(name="accuracy"), MetricEvaluator("context", context_size)],
    # Find the answer, and pay 0.05 for each thousand characters that a model would have to read.
    objective=Objective(
        (ObjectiveTerm("accuracy"), ObjectiveTerm("context", 0.05, ObjectiveDirection.MINIMIZE))
    ),
    # What runs today: here, LangChain's own sizes. The winner has to beat it on held-out questions.
    defaults={"chunk_size": 4000, "overlap": 0.05, "stemming": False, "top_k": 4},
)
