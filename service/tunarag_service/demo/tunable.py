"""What the demo tunes, on which questions, and what counts as better."""

from pathlib import Path

from tunarag import (
    Categorical,
    Contains,
    EvaluationDataset,
    FloatRange,
    IntegerRange,
    LangChainAdapter,
    Objective,
    ObjectiveTerm,
    SearchSpace,
    TokenF1,
    Tunable,
)
from tunarag.serialization import content_hash
from tunarag_service.demo.corpus import documents
from tunarag_service.demo.pipeline import SEPARATORS, build_pipeline

# Model-labelled. Each answer is a phrase from the help topics of every supported Python.
QUESTIONS = Path(__file__).with_name("questions.jsonl")


def demo_tunable() -> Tunable:
    # The topics differ between Pythons, and a stored sample must not outlive them.
    corpus = content_hash([document.page_content for document in documents()])
    return Tunable(
        id="demo",
        adapter=LangChainAdapter(factory=build_pipeline, identity={"corpus": corpus}, free=True),
        space=SearchSpace(
            {
                "split_on": Categorical(tuple(SEPARATORS)),
                "chunk_size": IntegerRange(100, 1600, step=100, log=True),
                "overlap": FloatRange(0.0, 0.5, step=0.25),  # a share of the chunk, so any pair works
                "stemming": Categorical((False, True)),
                "drop_stopwords": Categorical((False, True)),
                "top_k": IntegerRange(1, 8),
                "sentences": IntegerRange(1, 3),
            }
        ),
        dataset=EvaluationDataset.from_jsonl(QUESTIONS),
        evaluators=[Contains(name="accuracy"), TokenF1()],
        # A longer quote is likelier to hold the answer; token F1 charges for its length.
        objective=Objective((ObjectiveTerm("accuracy", weight=0.7), ObjectiveTerm("token_f1", weight=0.3))),
        defaults={
            "split_on": "paragraphs",
            "chunk_size": 1000,
            "overlap": 0.25,
            "stemming": False,
            "drop_stopwords": False,
            "top_k": 4,
            "sentences": 1,
        },
    )
