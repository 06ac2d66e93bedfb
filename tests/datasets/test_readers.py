import csv
import datetime
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunarag import DatasetError, DatasetFieldMap, EvaluationDataset, EvaluationExample
from tunarag.datasets.files import MAX_FILE_BYTES

CLEAN = EvaluationDataset(
    [EvaluationExample("1", "Where, exactly?", "Zürich"), EvaluationExample("2", "Fee?", "3.10")]
)
BODY = '1,"Where, exactly?",Zürich\n2,Fee?,3.10\n'
FIRST = '{"id": 1, "query": "Where, exactly?", "reference": "Zürich"}'
SECOND = '{"id": 2, "query": "Fee?", "reference": 3.10}'


@pytest.fixture
def load(tmp_path):
    def load(content, suffix="csv", **options):
        path = tmp_path / f"questions.{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return EvaluationDataset.from_file(path, **options)

    return load


def one(**record):
    return EvaluationDataset.from_records([{"question": "q", **record}]).examples[0]


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "id,question,ground_truth\n" + BODY),
        ("csv", "id,user_input,reference\n" + BODY),
        ("CSV", "ID,Query , Reference Answer\n" + BODY),
        ("csv", "questionId,question,answer\n" + BODY),
        ("csv", "id,question,expected\n" + BODY),
        ("csv", ("\ufeffid,question,answer\n" + BODY).replace("\n", "\r\n")),
        ("csv", ("id,question,answer\n" + BODY).replace("\n", "\r")),
        ("csv", "Questions,,\nExported,today\n\nid,question,answer\n,,\n" + BODY + ",,\n"),
        ("csv", "sep=;\nid;question;answer\n1;Where, exactly?;Zürich\n2;Fee?;3.10"),
        ("csv", 'id, question, answer\n1, "Where, exactly?", Zürich\n2, Fee?, 3.10'),
        ("csv", "id,question,answer\n" + BODY.replace("\n", ",\n")),
        ("csv", "id,question,answer,notes\n" + BODY),
        ("csv", "id,question,answer\n" + BODY.replace("\n2", "\n\ufeffid,question,answer\n2")),
        ("tsv", "id\tquestion\tanswer\n1\tWhere, exactly?\tZürich\n2\tFee?\t3.10"),
        ("jsonl", f"{FIRST}\r\n\r\n{SECOND}"),
        ("jsonl", f"[{FIRST},\n{SECOND}]"),
        ("json", f"\ufeff[\n{FIRST},\n{SECOND}\n]\n"),
        ("json", f"{FIRST}\n{SECOND}"),
        ("json", f'{{"meta": {{"n": [2]}}, "data": [{FIRST}, {SECOND}]}}'),
        (
            "json",
            '{"id": [1, 2], "question": ["Where, exactly?", "Fee?"], "ground_truths": [["Zürich"], [3.10]]}',
        ),
    ],
)
def test_each_way_of_saving_gives_the_same_dataset(load, suffix, text):
    assert load(text, suffix) == CLEAN


@pytest.mark.parametrize(
    ("suffix", "text", "line", "cause"),
    [
        ("csv", "question,answer\nPRIVATE,a\nWho, me?,b", 3, "3 cells, but the header has 2"),
        ("csv", "question,answer,notes\nPRIVATE,a,\nWho, me?,b,", 3, "4 cells"),
        ("csv", "question,answer,\nPRIVATE,a,\nWho, me?,b", 3, "beyond the header"),
        ("csv", 'question,answer\n"two\nlines",a\nPRIVATE\nrest,b', 4, "1 cells"),
        ("csv", "question,answer,notes\nPRIVATE,half\nrest,note", 2, "line break"),
        ("csv", 'question,answer\nq,a\n"PRIVATE,b\nr,c', 3, "double quote"),
        ("csv", "\nquestion,query\nPRIVATE,b", 2, "'question' and 'query'"),
        ("csv", "question,reference,Ground Truth\nPRIVATE,b,c", 1, "'reference' and 'Ground Truth'"),
        ("csv", "question,note,note\nPRIVATE,b,c", 1, "columns 2 and 3"),
        ("csv", "PRIVATE,x\nwhy,b", 1, "no column holds the questions"),
        ("csv", "Frage,Typ\nPRIVATE,question\nwhy,b", 1, "above the header"),
        ("csv", "1,PRIVATE,a\nid,question,answer\n2,q,b", 1, "above the header"),
        ("csv", "question,answer\nq,a\n,PRIVATE", 3, "'question' is empty"),
        ("csv", "id,question\n1,PRIVATE\n1,q", 3, "line 2 has the same id"),
        ("csv", "question,note\nPRIVATE,a\nPRIVATE,a", 3, "line 2 has the same example"),
        ("csv", "question,split\nq,PRIVATE", 2, "'split' must be optimize"),
        ("csv", "question,contexts\nq,['PRIVATE'", 2, "'contexts' starts as a list"),
        ("csv", "question,metadata\nq,PRIVATE", 2, "'metadata' must be an object"),
        ("csv", 'question,doc_ids\nq,"PRIVATE report, final.pdf"', 2, "one id or several"),
        ("csv", "question\nPRIVATE\ncafé".encode("cp1252"), 3, "encoding='cp1252'"),
        ("csv", "question\nPRIVATE".encode("utf-16-le"), 1, "not UTF-8"),
        ("jsonl", '{"query": "a"}\n\n{"query": PRIVATE}', 3, "invalid JSON"),
        ("jsonl", '{"query": "a"}\n{"query": "PRIVATE", "query": "b"}', 2, "appears twice"),
        ("jsonl", '{"query": "a"}\n"PRIVATE"', 2, "must be an object"),
        ("jsonl", '{"query": "a", "reference": ["PRIVATE", "b"]}', 1, "reference_answers"),
        ("json", '[\n{"query": "a"},\n{"query": {"a": "PRIVATE"}}]', 3, "'query' must be text"),
        ("json", '{"rows": [\n{"query": "a"},\n{"id": "PRIVATE"}]}', 3, "'query' is empty"),
        ("json", '[{"query": "a"},\n{"query": "PRIVATE"}', 2, "invalid JSON"),
        ("json", '{"query": "PRIVATE"}', 1, "must be an array"),
        pytest.param("json", "[" * 100_000, 1, "nested too deeply", id="deep"),
    ],
)
def test_an_error_names_file_line_and_cause_but_no_content(load, suffix, text, line, cause):
    with pytest.raises(DatasetError) as caught:
        load(text, suffix)
    assert f"questions.{suffix}, line {line}: " in str(caught.value)
    assert cause in str(caught.value)
    assert "PRIVATE" not in json.dumps(caught.value.as_dict())


def test_files_that_cannot_be_used(load, tmp_path):
    for text, suffix, cause in [
        ("", "csv", "empty"),
        ("question\n", "csv", "no examples"),
        ("", "pdf", ".xlsx"),
    ]:
        with pytest.raises(DatasetError, match=cause):
            load(text, suffix)
    with pytest.raises(DatasetError, match="No such file"):
        EvaluationDataset.from_csv(tmp_path / "missing.csv")
    with open(tmp_path / "huge.jsonl", "wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(DatasetError, match="256 MiB"):
        EvaluationDataset.from_jsonl(tmp_path / "huge.jsonl")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_given_encoding_is_used(load, encoding):
    assert load(("id,question,answer\n" + BODY).encode(encoding), encoding=encoding) == CLEAN


def test_a_very_long_cell(load):
    assert len(load("question,context\nq," + "x" * 140_000).examples[0].reference_contexts[0]) == 140_000


def test_an_old_runs_output_is_metadata_in_every_row():
    first, second = EvaluationDataset.from_records(
        [
            {"question": "q", "answer": "old", "contexts": ["seen"], "ground_truth": "right"},
            {"question": "r", "answer": "old"},
        ]
    )
    assert (first.reference_answer, first.reference_contexts) == ("right", ())
    assert first.metadata == {"answer": "old", "contexts": ("seen",)}
    assert second.reference_answer is None
    assert one(contexts=["gold"], ground_truth="right").reference_contexts == ("gold",)


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ('["a","b"]', ("a", "b")),
        ("['oak, red', 'elm']", ("oak, red", "elm")),
        ("['a' \"it's\"\n 'c\\nd']", ("a", "it's", "c\nd")),
        ("[]", ()),
        ("[draft] memo", ("[draft] memo",)),
        ("[1] Smith, 2020", ("[1] Smith, 2020",)),
        ("plain, text", ("plain, text",)),
        ("[__import__('os').getpid()]", ("[__import__('os').getpid()]",)),
        (np.array(["a", "b"]), ("a", "b")),
    ],
)
def test_list_cells(cell, items):
    assert one(reference_contexts=cell).reference_contexts == items


def test_ids_and_tags():
    for cell in ("1, 2", "1;2", "[1, 2]", [1, 2.0], "1|2"):
        assert one(relevant_document_ids=cell).relevant_document_ids == ("1", "2")
    assert one(doc_id="Paris,_Texas").relevant_document_ids == ("Paris,_Texas",)
    assert one(tags="how to, billing").tags == ("how to", "billing")


def test_python_values():
    example = one(id=np.int64(7), answer=100.0, split="Dev", tags=float("nan"), day=datetime.date(2024, 1, 2))
    assert example == EvaluationExample("7", "q", "100", metadata={"day": "2024-01-02"}, split="validation")
    assert one(answer=0).reference_answer == "0"
    assert one(answers={"text": ["a", "b"]}).metadata == {"reference_answers": ("a", "b")}


def test_rows_that_differ_only_in_an_extra_column_are_both_kept(load):
    assert len({example.id for example in load("question,tenant\nq,a\nq,b")}) == 2


def test_a_field_map_decides(load):
    chosen = DatasetFieldMap(query="Frage", reference_answer="answer")
    [example] = load("Frage,question,answer,ground_truth\nq,x,a,y", field_map=chosen)
    assert (example.query, example.reference_answer) == ("q", "a")
    assert example.metadata == {"question": "x", "ground_truth": "y"}
    assert load("query,question\nq,x", field_map=DatasetFieldMap()).examples[0].query == "q"
    with pytest.warns(UserWarning, match="no column is named 'answer'"):
        load("Frage\nq", field_map=chosen)


texts = st.text(st.sampled_from("ab \n\t,;|\"'[]\\é中\u2028"), max_size=12).map(lambda text: f"x{text}")


@given(
    st.lists(st.tuples(texts, texts, st.lists(texts, max_size=2)), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_whatever_is_written_is_read_back(tmp_path_factory, rows, delimiter):
    wanted = EvaluationDataset([EvaluationExample(str(i), *row) for i, row in enumerate(rows)])
    table = io.StringIO()
    writer = csv.writer(table, delimiter=delimiter)
    writer.writerow(["id", "question", "answer", "contexts"])
    writer.writerows([i, *row] for i, row in enumerate(rows))
    lines = "\n".join(json.dumps(example.semantic_data(), ensure_ascii=False) for example in wanted)
    for name, text in [("written.csv", table.getvalue()), ("written.jsonl", lines)]:
        path = tmp_path_factory.getbasetemp() / name
        path.write_bytes(text.encode())
        assert EvaluationDataset.from_file(path).examples == wanted.examples
