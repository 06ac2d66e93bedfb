"""Examples, targets and outputs that travel in requests and responses."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tunarag.datasets.columns import Naming
from tunarag.datasets.example import DatasetSplit, EvaluationExample
from tunarag.datasets.keyed import KeyedExample, keyed
from tunarag.datasets.records import ALL_ANSWERS, Source, read_examples
from tunarag.errors import DatasetError
from tunarag.evaluation.shapes import answer_of
from tunarag.outputs import readable_output
from tunarag_service.serving.refusals import ItemError

_NAMING = Naming()
_OWN_FIELDS = ("id", "split")
_ID_KEYS = frozenset({"example_id", "input_id"})
_REFERENCES = ("reference_answer", "reference_contexts", "relevant_document_ids")


def holds_question(data: Mapping[str, Any] | None) -> bool:
    """In privacy mode the SDK's `data` only repeats the id."""
    if not data or data.keys() <= _ID_KEYS:
        return False
    return "query" in _NAMING.fields_among(name for name, value in data.items() if value is not None)


def example_from(
    example_id: str, data: Mapping[str, Any], local: KeyedExample | None, like: KeyedExample
) -> KeyedExample:
    """`like` shows which type the pipeline takes. Data that repeats the local example is that example."""
    given = {name: value for name, value in data.items() if name not in _ID_KEYS}
    if not isinstance(like.example, EvaluationExample):
        if not isinstance(like.example, Mapping):
            raise ItemError("this tunable's examples have a type of their own, so it runs them only by id")
        if local and all(local.example.get(name) == value for name, value in given.items()):
            return local
        return dataclasses.replace(keyed(given, 0), id=example_id)
    example = _read(example_id, given, "data")
    if local and example.query == local.example.query:
        example = _with_references(local.example, example)
        return local if example == local.example else keyed(example, 0)
    return dataclasses.replace(keyed(example, 0), id=example_id)  # reading trims an id


def example_restored(example_id: str, key: str, content: Any, like: KeyedExample) -> KeyedExample:
    """One that was run from `data`, or that the dataset no longer holds."""
    if not isinstance(content, Mapping) or not isinstance(like.example, EvaluationExample | Mapping):
        raise ItemError("the example that this output answers is no longer stored")
    try:
        example = EvaluationExample(**content) if isinstance(like.example, EvaluationExample) else content
    except (TypeError, ValueError):
        raise ItemError("the example that this output answers is no longer stored") from None
    return KeyedExample(example_id, key, example, DatasetSplit.OPTIMIZE)


def example_for_target(example_id: str, target: Any, like: KeyedExample) -> KeyedExample:
    """For an output and a target that both came inline. Without a question, the id stands in for one."""
    data = target if isinstance(target, Mapping) and holds_question(target) else {"query": example_id}
    return example_from(example_id, data, None, like)


def with_target(base: KeyedExample, target: Any) -> KeyedExample:
    if not isinstance(base.example, EvaluationExample):
        if not (isinstance(base.example, Mapping) and isinstance(target, Mapping)):
            raise ItemError("target must be an object with the fields of this tunable's examples")
        return dataclasses.replace(keyed({**base.example, **target}, 0), id=base.id)
    if not isinstance(target, Mapping):
        target = {ALL_ANSWERS if isinstance(target, list) else "reference_answer": target}
    record = dict(target) if holds_question(target) else {**target, "query": base.example.query}
    given = _read(base.id, record, "target")
    if given.reference_answer is None and (answer := answer_of(target)):
        given = _read(base.id, {**record, "reference_answer": answer}, "target")
    if not (given.metadata or any(getattr(given, name) for name in _REFERENCES)):
        raise ItemError("target is empty")
    return keyed(_with_references(base.example, given), 0)


def with_target_of(base: KeyedExample, other: KeyedExample) -> KeyedExample:
    if not isinstance(base.example, EvaluationExample):
        return other
    return keyed(dataclasses.replace(other.example, id=base.example.id, query=base.example.query), 0)


def sent_output(body: bytes) -> dict[str, Any]:
    """The contract takes only objects."""
    data = readable_output(body)
    return data if isinstance(data, dict) else {"output": data}


def _read(example_id: str, record: Mapping[str, Any], part: str) -> EvaluationExample:
    fields = {name: value for name, value in record.items() if name not in _OWN_FIELDS}
    try:
        return read_examples([(1, {**fields, "id": example_id})], Source(part), _NAMING)[0]
    except DatasetError:  # its message can quote the record
        raise ItemError(
            f"{part} cannot be read as an example: each field must be there at most once, with text in it"
        ) from None


def _with_references(base: EvaluationExample, given: EvaluationExample) -> EvaluationExample:
    references = {name: value for name in _REFERENCES if (value := getattr(given, name))}
    metadata = dict(base.metadata)
    if given.reference_answer not in (None, base.reference_answer):
        metadata.pop(ALL_ANSWERS, None)
    return dataclasses.replace(base, **references, metadata={**metadata, **given.metadata})
