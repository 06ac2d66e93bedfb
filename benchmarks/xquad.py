"""Tunes a BM25 retriever on XQuAD's English questions, and confirms the winner against the usual defaults.

    python benchmarks/xquad.py FOLDER [--seeds 5] [--max-samples 1000]

FOLDER holds corpus.jsonl (id, title, text) and questions.jsonl (id, query, reference_answer). XQuAD is by
Mikel Artetxe, Sebastian Ruder and Dani Yogatama, with questions by SQuAD's crowdworkers, under CC BY-SA 4.0.

A sample scores 1 if the retrieved text holds the answer, less 0.05 for each thousand characters that a model
would have to read. The defaults and that price were fixed before the first run.
"""

import argparse
import json
import re
import time
from functools import cache
from pathlib import Path
from statistics import fmean

import bm25s
from bm25s.stopwords import STOPWORDS_EN
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda
from langchain_text_splitters import RecursiveCharacterTextSplitter

import tunarag as tr
from tunarag.engine.allotment import Plan, allot
from tunarag.threads import run

PRICE = 0.05
# The chunks and k of LangChain's RAG tutorial, and the stop words, k1 and b that bm25s comes with.
DEFAULTS = {
    "chunk_size": 1000,
    "overlap": 0.2,
    "split_on": "words",
    "with_title": False,
    "stem_length": None,
    "drop_stopwords": True,
    "k1": 1.5,
    "b": 0.75,
    "top_k": 4,
}
SPACE = tr.SearchSpace(
    {
        "chunk_size": tr.IntegerRange(100, 2000, step=100, log=True),
        "overlap": tr.FloatRange(0.0, 0.4, step=0.2),
        "split_on": tr.Categorical(("words", "sentences")),
        "with_title": tr.Categorical((False, True)),
        "stem_length": tr.Categorical((None, 4, 6)),
        "drop_stopwords": tr.Categorical((False, True)),
        "k1": tr.FloatRange(0.5, 2.0, step=0.5),
        "b": tr.FloatRange(0.25, 1.0, step=0.25),
        "top_k": tr.IntegerRange(1, 10),
    }
)
SEPARATORS = {"words": ["\n\n", "\n", " ", ""], "sentences": ["\n\n", "\n", ". ", " ", ""]}


@cache
def chunks_of(corpus, size, overlap, split_on):
    articles = map(json.loads, Path(corpus).read_text(encoding="utf-8").splitlines())
    splitter = RecursiveCharacterTextSplitter(
        SEPARATORS[split_on], keep_separator="end", chunk_size=size, chunk_overlap=round(size * overlap)
    )
    return splitter.split_documents(Document(a["text"], metadata={"title": a["title"]}) for a in articles)


def retriever(corpus, settings):
    ignored = frozenset(STOPWORDS_EN if settings["drop_stopwords"] else ())

    def terms(text):
        return [
            word[: settings["stem_length"]]
            for word in re.findall(r"\w+", text.lower())
            if word not in ignored
        ]

    chunks = chunks_of(corpus, settings["chunk_size"], settings["overlap"], settings["split_on"])
    titled = settings["with_title"]
    index = bm25s.BM25(k1=settings["k1"], b=settings["b"])
    index.index(
        [terms(f"{c.metadata['title'] * titled} {c.page_content}") for c in chunks], show_progress=False
    )

    def retrieve(inputs):
        best = (-index.get_scores(terms(inputs["question"]))).argsort(kind="stable")[: settings["top_k"]]
        return [chunks[place].page_content for place in best]

    return retrieve


def found(passages, example):
    return float(any(example.reference_answer in passage for passage in passages))


def kilochars(passages, example):
    return sum(map(len, passages)) / 1000


def tunable(folder):
    corpus = str(Path(folder, "corpus.jsonl"))
    return tr.Tunable(
        id="xquad",
        adapter=tr.LangChainAdapter(
            factory=lambda c: RunnableLambda(retriever(corpus, c.parameters)), free=True
        ),
        space=SPACE,
        dataset=tr.EvaluationDataset.from_file(Path(folder, "questions.jsonl")),
        evaluators=[tr.MetricEvaluator("found", found), tr.MetricEvaluator("kilochars", kilochars)],
        objective=tr.Objective((tr.ObjectiveTerm("found"), tr.ObjectiveTerm("kilochars", PRICE, "minimize"))),
        defaults=DEFAULTS,
    )


def audit(folder, settings, examples):
    """Scores settings on every held-out question, without the engine."""
    retrieve = retriever(str(Path(folder, "corpus.jsonl")), settings)
    outputs = [(retrieve({"question": example.query}), example) for example in examples]
    hits, size = (fmean(metric(*pair) for pair in outputs) for metric in (found, kilochars))
    return f"score {hits - PRICE * size:.3f}, found {hits:.3f}, {size * 1000:,.0f} characters"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-samples", type=int, default=1000)
    arguments = parser.parse_args()
    xquad = tunable(arguments.folder)
    for seed in range(arguments.seeds):
        started = time.process_time()
        result = tr.tune(xquad, max_samples=arguments.max_samples, seed=seed)
        print(f"seed {seed}: {len(result.trials)} trials, {time.process_time() - started:.0f} s of CPU")
        if result.confirmation is None:
            continue
        best = result.confirmation.challenger.candidate.parameters
        plan = Plan(xquad.id, seed, arguments.max_samples, None, None)
        held_out = [each.example for each in run(lambda plan=plan: allot(xquad, plan)).held_out]
        print(f"  {result.confirmation.summary}\n  {best}")
        for name, settings in {"finalist": best, "defaults": DEFAULTS}.items():
            print(f"  {name} on all {len(held_out)} held out: {audit(arguments.folder, settings, held_out)}")


if __name__ == "__main__":
    main()
