from collections import Counter
from random import Random
from statistics import fmean

import pytest

from tunarag import Candidate, DatasetSplit
from tunarag_service.demo import demo_tunable
from tunarag_service.demo.corpus import documents
from tunarag_service.demo.pipeline import build_pipeline

DEMO = demo_tunable()
DATASET = DEMO.datasets["demo"]
MIDDLING = {**DEMO.defaults.parameters, "split_on": "words", "chunk_size": 200, "overlap": 0.0}


def hits(parameters):
    pipeline = build_pipeline(DEMO.space.validate(parameters))
    examples = DATASET.select("optimize")
    return [row.reference_answer in pipeline.invoke({"question": row.query})["answer"] for row in examples]


def test_every_answer_is_in_this_pythons_help_topics():
    text = "\n".join(document.page_content for document in documents())
    assert [example.id for example in DATASET if example.reference_answer not in text] == []


def test_the_questions_are_distinct_and_some_are_held_out():
    assert len({example.query for example in DATASET}) == len(DATASET)
    assert Counter(row.split for row in DATASET) == {DatasetSplit.OPTIMIZE: 100, DatasetSplit.VALIDATION: 224}


@pytest.mark.parametrize("name", DEMO.space.parameters)
def test_every_parameter_changes_which_questions_are_answered(name):
    levels = DEMO.space.parameters[name].levels()
    first, last = (hits({**MIDDLING, name: value}) for value in (levels[0], levels[-1]))
    assert sum(a != b for a, b in zip(first, last, strict=True)) >= 3


def test_the_defaults_work_and_can_be_beaten():
    tuned = {**DEMO.defaults.parameters, "stemming": True, "drop_stopwords": True, "sentences": 3}
    assert 0.35 < fmean(hits(DEMO.defaults.parameters)) < fmean(hits(tuned)) - 0.1


async def test_random_candidates_run_through_the_adapter_and_score_differently():
    generator, scores = Random(0), set()
    for _ in range(4):
        candidate = DEMO.space.sample(generator)
        values = []
        for example in DATASET.examples[:5]:
            output, _ = await DEMO.adapter.run(candidate, example)
            assert len(output["documents"]) == candidate.parameters["top_k"]
            values += [(await scorer.evaluate(output, example))[0].value for scorer in DEMO.evaluators]
        scores.add(sum(values))
    assert len(scores) >= 3


@pytest.mark.parametrize("question", ["", "???", "zzzqqq 精度"])
def test_a_question_with_no_known_word_gets_no_answer(question):
    pipeline = build_pipeline(Candidate(MIDDLING))
    assert pipeline.invoke({"question": question}) == {"answer": "", "documents": []}
