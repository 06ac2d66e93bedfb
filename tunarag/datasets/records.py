"""Turns records from any source into examples."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tunarag.datasets import cells
from tunarag.datasets.columns import Naming, plain_name
from tunarag.datasets.example import EvaluationExample
from tunarag.datasets.hashing import derived_id
from tunarag.errors import DatasetError

ALL_ANSWERS = "reference_answers"
"""The metadata key that holds every right answer, when there is more than one."""

Record = tuple[int, Any]
"""A record, with the number of its line, row or position."""


@dataclass(frozen=True, slots=True)
class Source:
    """Where records come from, for error messages. `unit` is what their numbers count."""

    name: str
    unit: str = "line"

    def error(self, problem: str | Exception, at: int | None = None, **details: Any) -> DatasetError:
        if isinstance(problem, Exception):
            details["cause"] = type(problem).__name__
        place = self.name if at is None else f"{self.name}, {self.unit} {at}"
        numbered = {} if at is None else {self.unit: at}
        return DatasetError(f"{place}: {problem}", details={"source": self.name, **numbered, **details})


def read_examples(records: Iterable[Record], source: Source, naming: Naming) -> tuple[EvaluationExample, ...]:
    records = list(records)
    if not records:
        raise source.error(ValueError("there are no examples in it"))
    reader = _RecordReader(_resolve(records, source, naming))
    examples = []
    seen: dict[str, int] = {}
    for position, (at, record) in enumerate(records, 1):
        try:
            example, has_id = reader.read(record)
            if example.id in seen:
                fix = (
                    "give each example its own" if has_id else "remove one, or add an id column to keep both"
                )
                same = "id" if has_id else "example"
                raise ValueError(f"{source.unit} {seen[example.id]} has the same {same}; {fix}")
        except (TypeError, ValueError, RecursionError) as error:
            raise source.error(error, at, record=position) from None
        seen[example.id] = at
        examples.append(example)
    return tuple(examples)


def _resolve(records: list[Record], source: Source, naming: Naming) -> dict[str, str]:
    """One reading for all records: a row that lacks `ground_truth` must not promote its old `answer`."""
    columns: dict[Any, Any] = {}
    for position, (at, record) in enumerate(records, 1):
        if not isinstance(record, dict | Mapping):
            problem = f"a record must be an object with a question, not a {type(record).__name__}"
            raise source.error(problem, at, record=position)
        columns.update(record)
    try:
        chosen = naming.resolve(column for column in columns if isinstance(column, str))
    except ValueError as error:
        raise source.error(error, records[0][0], record=1) from None
    for field in sorted(naming.renamed.keys() - chosen.keys()):
        warnings.warn(
            f"{source.name}: no column is named {naming.renamed[field]!r}, so no example has a {field}",
            stacklevel=5,
        )
    return chosen


def _converter(field: str, column: str) -> Callable[[Any], Any]:
    plural = plain_name(column).endswith("s")
    converters: dict[str, Callable[[Any], Any]] = {
        "reference_answer": partial(cells.as_answers, plural=plural),
        "reference_contexts": cells.as_list,
        "relevant_document_ids": partial(cells.as_names, plural=plural, spaces=False),
        "tags": partial(cells.as_names, plural=True, spaces=True),
        "metadata": cells.as_mapping,
        "split": cells.as_split,
        "synthetic": cells.as_flag,
    }
    return converters.get(field, cells.as_text)


class _RecordReader:
    def __init__(self, chosen: Mapping[str, str]) -> None:
        self._question = chosen["query"].strip()
        self._fields = {column: (field, _converter(field, column)) for field, column in chosen.items()}
        self._first_metadata: dict[str, Mapping[str, Any]] = {}

    def read(self, record: Mapping[Any, Any]) -> tuple[EvaluationExample, bool]:
        """The example, and whether the record gave its id."""
        values, extras = self._convert(record)
        if "query" not in values:
            raise ValueError(f"{self._question!r} is empty; fill in the question, or remove the example")
        if answers := values.pop("reference_answer", None):
            values["reference_answer"] = answers[0]
            if len(answers) > 1:
                extras[ALL_ANSWERS] = answers
        own = values.get("metadata", {})
        for name, value in own.items():
            if name in extras and cells.as_data(value) != extras[name]:
                raise ValueError(f"{name!r} has one value as a column and another in the metadata")
        values["metadata"] = {**own, **extras}
        if "id" in values:
            return EvaluationExample(**values), True
        example = EvaluationExample("pending", **values)
        # Extra columns count only to tell two examples apart, so that editing a note moves no split.
        new_id = derived_id(example, {name: example.metadata[name] for name in own})
        if self._first_metadata.setdefault(new_id, example.metadata) != example.metadata:
            new_id = derived_id(example, {"columns": example.metadata})
        object.__setattr__(example, "id", new_id)
        return example, False

    def _convert(self, record: Mapping[Any, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        values, extras = {}, {}
        for column, value in record.items():
            if cells.is_blank(value):
                continue
            if column not in self._fields:
                extras[str(column)] = cells.as_data(value)
                continue
            field, convert = self._fields[column]
            try:
                values[field] = convert(value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{column.strip()!r} {error}") from None
        return values, extras
