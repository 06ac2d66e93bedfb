import uuid
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tunarag import (
    MRR,
    NDCG,
    Contains,
    EvaluationDataset,
    EvaluationError,
    EvaluationExample,
    ExactMatch,
    HitRate,
    MetricValue,
    Precision,
    Recall,
    TokenF1,
)
from tunarag.evaluation.evaluator import evaluate
from tunarag.evaluation.shapes import answer_of

RANKING = (HitRate, Recall, Precision, MRR, NDCG)
PASSAGE = "Refunds for plan A are sent within five business days of the request."


def example(**fields):
    return EvaluationExample("1", "question", **fields)


def ids(names):
    return {"documents": [Document("text", id=name) for name in names]}


@pytest.mark.parametrize(
    ("answer", "reference", "exact", "contains", "f1"),
    [
        ("The Eiffel Tower.", "eiffel\u00a0tower", 1, 1, 1),
        ("It is in Paris, France", "Paris", 0, 1, 1 / 3),
        ("Parisian", "Paris", 0, 0, 0),
        ("", "Paris", 0, 0, 0),
        ("U.S.", "the US", 1, 1, 1),
        ("$1,000", "1000", 1, 1, 1),
        ("314", "3.14", 0, 0, 0),
        ("-5", "5", 0, 0, 0),
        ("1914–1918", "1914-1918", 1, 1, 1),
        ("C#", "C++", 0, 0, 0),
        ("vitamin C", "vitamin A", 0, 0, 0.5),
        ("A", "a.", 1, 1, 1),
        ("", "%", 0, 0, 0),
        ("STRASSE", "„Straße“", 1, 1, 1),
        ("schon", "schön", 0, 0, 0),
        ("İSTANBUL", "istanbul", 1, 1, 1),
        ("DİYARBAKIR'da", "Diyarbakır", 0, 1, 2 / 3),
        ("首都是北京。", "北京", 0, 1, 4 / 7),
        ("３０８分", "308 分", 1, 1, 1),
        ("서울입니다", "서울", 0, 1, 4 / 7),
        ("दिल", "दाल", 0, 0, 0),
    ],
)
def test_answer_metrics(answer, reference, exact, contains, f1):
    scores = [
        kind().score(answer, example(reference_answer=reference)) for kind in (ExactMatch, Contains, TokenF1)
    ]
    assert scores == pytest.approx([exact, contains, f1])


def test_any_of_several_answers_is_right():
    [several] = EvaluationDataset.from_records([{"question": "q", "answers": ["NYC", "New York"]}])
    assert [ExactMatch().score(text, several) for text in ("nyc", "New York", "Boston")] == [1, 1, 0]


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("a", "a"),
        (AIMessage("a"), "a"),
        (AIMessage([{"type": "reasoning", "reasoning": "hmm"}, {"type": "text", "text": "a"}]), "a"),
        ({"question": "q", "answer": AIMessage("a"), "context": [Document("d")]}, "a"),
        ({"messages": [HumanMessage("q"), AIMessage("draft"), AIMessage("a")]}, "a"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, "a"),
        ({"messages": [AIMessage("earlier"), HumanMessage("q")]}, ""),
        (SimpleNamespace(result="a"), "a"),
        ({"answer": 42}, "42"),
        ({"answer": True}, "true"),
        ({"answer": None}, ""),
        ({"question": "q"}, None),
        ([Document("d")], None),
    ],
)
def test_answer_shapes(output, answer):
    assert answer_of(output) == answer


@pytest.mark.parametrize(
    "output",
    [
        [Document("x", id="z"), Document("y", id="7")],
        {"context": [Document("x"), Document("y", id="chunk", metadata={"doc_id": 7})]},
        {"source_documents": [(Document("x"), 0.9), (Document("y", metadata={"source": "7"}), 0.1)]},
        {"contexts": ["x", "y"], "document_ids": [3, 7]},
        {"sources": ["z", "7"]},
        {"docs": [{"id": "z"}, {"id": "7"}]},
        {"messages": [ToolMessage("", tool_call_id="1", artifact=ids("z7")["documents"]), AIMessage("a")]},
    ],
)
def test_document_shapes(output):
    assert MRR().score(output, example(relevant_document_ids=["7"])) == 0.5


def test_id_key_picks_one_id():
    output = [Document("x", id="7", metadata={"page": 1}), Document("y", id="8", metadata={"page": 7})]
    assert MRR(id_key="page").score(output, example(relevant_document_ids=["7"])) == 0.5


@pytest.mark.parametrize(
    ("retrieved", "scores"),
    [
        ("ppz", [1, 0.5, 1 / 3, 1, 0.613]),
        ("zp", [1, 0.5, 1 / 3, 0.5, 0.387]),
        ("qpz", [1, 1, 2 / 3, 1, 1]),
        ("xyzp", [0] * 5),
        ("", [0] * 5),
    ],
)
def test_ranking_metrics(retrieved, scores):
    relevant = example(relevant_document_ids=["p", "q"])
    assert [kind(3).score(ids(retrieved), relevant) for kind in RANKING] == pytest.approx(scores, abs=5e-4)


@given(
    st.text("pqrxyz", max_size=8), st.sets(st.sampled_from("pqr"), min_size=1), st.none() | st.integers(1, 9)
)
def test_scores_are_shares_and_the_ideal_order_is_best(retrieved, relevant, k):
    wanted = example(relevant_document_ids=sorted(relevant))
    for kind in RANKING:
        assert 0 <= kind(k).score(ids(retrieved), wanted) <= kind(k).score(ids(relevant), wanted) <= 1


@pytest.mark.parametrize(
    ("chunk", "hit"),
    [
        (f"Intro.\n{PASSAGE.upper()} More.", 1),
        ("plan A are sent within five business", 1),
        ("sent within five business days of the request. Other matters follow here.", 1),
        ("Some words that come before. Refunds for plan A are sent within five", 1),
        ("the request. Other matters follow here, and go on for a good while.", 0),
        (PASSAGE.replace("plan A", "plan B"), 0),
        ("Refunds", 0),
        ("", 0),
    ],
)
def test_relevance_by_reference_contexts(chunk, hit):
    assert Recall().score({"contexts": [chunk]}, example(reference_contexts=[PASSAGE])) == hit


def test_a_stores_generated_ids_do_not_hide_a_matching_text():
    output = [Document(f"{PASSAGE} Shipping is free.", id=str(uuid.uuid4()))]
    both = example(relevant_document_ids=["guide"], reference_contexts=[PASSAGE, "Shipping is free."])
    assert (Recall().score(output, both), NDCG().score(output, both)) == (1, 1)
    with pytest.raises(EvaluationError, match="cannot tell which documents"):
        Recall().score(output, example(relevant_document_ids=["guide"]))


def test_no_reference_is_no_score_and_a_wrong_shape_is_an_error():
    full = example(reference_answer="a", relevant_document_ids=["p"])
    for metric in (TokenF1(), Recall(3)):
        assert metric.score({"answer": "a", **ids("p")}, example()) is None
        with pytest.raises(EvaluationError, match="output_mapper"):
            metric.score({"unknown": "a"}, full)
        with pytest.raises(EvaluationError, match="from_records"):
            metric.score("a", {"question": "q"})


async def test_names_and_the_k_kwarg():
    assert [kind(5).name for kind in RANKING] == [
        f"{n}_at_5" for n in ("hit_rate", "recall", "precision", "mrr", "ndcg")
    ]
    wanted = example(reference_answer="a", relevant_document_ids=["p"])
    assert await evaluate(Recall(1), ids("zp"), wanted, {"k": 2}) == (MetricValue("recall_at_1", 1),)
    assert await evaluate(TokenF1(name="f"), "a", wanted, {"k": 2}) == (MetricValue("f", 1),)
    with pytest.raises(ValueError, match="at least 1"):
        Recall(0)
