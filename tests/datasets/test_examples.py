import copy
import dataclasses
import io
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tunarag import (
    DatasetError,
    DatasetSplit,
    EvaluationDataset,
    EvaluationExample,
    InMemoryDataset,
    SplitRatios,
)
from tunarag.datasets.keyed import keyed, load_examples
from tunarag.serialization import content_hash


def numbered(count, group=None):
    return EvaluationDataset(
        [EvaluationExample(str(i), "q", metadata={"g": group(i)} if group else {}) for i in range(count)]
    )


def initials(dataset):
    return "".join(example.split[0] for example in dataset)


def test_text_is_normalised():
    example = EvaluationExample(" a ", "\ufeff cafe\u0301\r\nb\rc ", " ", tags=["x "], split="test")
    assert example == EvaluationExample("a", "café\nb\nc", None, tags=("x",), split=DatasetSplit.TEST)


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"id": 1}, TypeError, "id must be text"),
        ({"query": " "}, ValueError, "query must not be empty"),
        ({"query": "a\x00b"}, ValueError, "U.0000"),
        ({"query": "a\ud800"}, ValueError, "U.D800"),
        ({"tags": ["a", "a "]}, ValueError, "unique"),
        ({"reference_contexts": "one passage"}, TypeError, "not one text"),
        ({"metadata": {"a": [float("nan")]}}, ValueError, "metadata.a"),
        ({"metadata": {1: 2}}, TypeError, "keys"),
        ({"metadata": {"a": {1}}}, TypeError, "set"),
        ({"synthetic": 1}, TypeError, "boolean"),
    ],
)
def test_bad_examples_are_refused(fields, error, words):
    with pytest.raises(error, match=words):
        EvaluationExample(**{"id": "a", "query": "q", **fields})


def test_metadata_is_frozen_but_can_travel():
    example = EvaluationExample("a", "q", metadata={"x": [{"y": 1}]})
    with pytest.raises(TypeError):
        example.metadata["x"][0]["y"] = 2
    assert pickle.loads(pickle.dumps(example)) == copy.deepcopy(example) == example
    assert json.loads(json.dumps(example.semantic_data()))["metadata"] == {"x": [{"y": 1}]}


def test_ids_versions_and_splits_are_those_of_v03():
    dataset = EvaluationDataset.from_records([{"query": "q", "note": "an extra column"}])
    assert dataset.examples[0].id == "4239449310bf0cc1a4123bfc0c5649c0e6558f0e5ec403f04fb2173e80dc073b"
    accented = EvaluationExample("a", "é", metadata={"api_key": "x"})
    assert EvaluationDataset([accented]).version.startswith("cd6ca4ba0c96dfcfa17b38ba670913109bfa571e")
    [weighted] = EvaluationDataset.from_records([{"query": "q", "metadata": {"w": [1.0, 1 / 3]}}])
    assert weighted.id == "957a9a3a507a605726f385f773a0a960b4da982c8603a0025b742b9fe6bf0b31"
    assert initials(numbered(40).with_splits()) == "ototootoooooooooooooooooootooooootovoooo"
    grouped = numbered(40, lambda i: i // 4).with_splits(group_metadata_key="g")
    assert initials(grouped) == "oooottttoooottttoooooooottttoooooooooooo"


@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1, max_size=4))
def test_the_version_is_the_canonical_hash(questions):
    dataset = EvaluationDataset([EvaluationExample(str(i), text) for i, text in enumerate(questions)])
    content = {"schema_version": 1, "examples": [example.semantic_data() for example in dataset]}
    assert dataset.version == content_hash(content, namespace="tunarag:dataset:v1")


def test_a_split_depends_on_no_other_example():
    split = numbered(60).with_splits(seed=3, ratios=SplitRatios(0.5, 0.5, 0))
    fewer = EvaluationDataset(numbered(30).examples[::-1]).with_splits(
        seed=3, ratios=SplitRatios(0.5, 0.5, 0)
    )
    assert fewer.examples[::-1] == split.examples[:30]
    assert len(split.select("optimize")) + len(split.select(DatasetSplit.VALIDATION)) == 60
    with pytest.raises(DatasetError, match="empty"):
        split.select(DatasetSplit.TEST)
    with pytest.raises(DatasetError, match="missing"):
        split.with_splits(group_metadata_key="tenant")


@pytest.mark.parametrize(
    "build",
    [
        lambda: EvaluationDataset([]),
        lambda: EvaluationDataset([EvaluationExample("a", "q"), EvaluationExample("a", "r")]),
        lambda: InMemoryDataset.from_iterable([], version="v"),
        lambda: InMemoryDataset([1], " "),
        lambda: SplitRatios(0.5, 0.5, 0.5),
        lambda: SplitRatios(-1, 1, 1),
    ],
)
def test_bad_collections_are_refused(build):
    with pytest.raises(ValueError):
        build()


def test_a_key_follows_content_and_ignores_split_and_position():
    example = EvaluationExample("a", "q", "r", metadata={"api_key": "hunter2"})
    assert keyed(example, 0).key == keyed(dataclasses.replace(example, split="test"), 5).key
    assert keyed(example, 0).key != keyed(dataclasses.replace(example, reference_answer="s"), 0).key
    assert keyed(example, 0).content()["query"] == "q"
    assert "hunter2" not in json.dumps(keyed(example, 0).content())


class Case:
    def __init__(self, question):
        self.question = question


async def test_examples_of_any_type_get_unique_ids_and_content_keys():
    examples = [
        {"id": 70},
        {"id": "x", "n": 1},
        {"id": "x", "n": 2},
        [1],
        (1,),
        Case("a"),
        Case("b"),
        [1],
    ]
    loaded = await load_examples(InMemoryDataset.from_iterable(iter(examples), version="v"))
    assert [item.id for item in loaded] == ["70", "x#1", "x#2", "3", "4", "5", "6", "7"]
    assert len({item.key for item in loaded}) == 7
    assert loaded[3].key == loaded[7].key
    assert loaded[5].example is examples[5]
    assert "Case" in json.dumps(loaded[5].content())


async def test_examples_with_hidden_content_never_share_a_key():
    examples = [io.StringIO("one"), io.StringIO("two")]
    keys = [item.key for version in "12" for item in await load_examples(InMemoryDataset(examples, version))]
    assert len(set(keys)) == 4


async def test_a_list_is_not_a_dataset():
    with pytest.raises(DatasetError, match="from_records"):
        await load_examples([{"query": "q"}])
