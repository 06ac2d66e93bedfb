"""Decides which column holds which field of an example."""

import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DatasetFieldMap:
    """The column that holds each field. A field left at its default also goes by its usual names."""

    id: str = "id"
    query: str = "query"
    reference_answer: str = "reference_answer"
    reference_contexts: str = "reference_contexts"
    relevant_document_ids: str = "relevant_document_ids"
    tags: str = "tags"
    metadata: str = "metadata"
    split: str = "split"

    def __post_init__(self) -> None:
        names = dataclasses.astuple(self)
        if not all(isinstance(name, str) and name.strip() for name in names):
            raise ValueError("dataset field names must not be empty")
        if len(set(names)) < len(names):
            raise ValueError("dataset field names must be unique")


# Each field's names, in ranks. A later rank counts only when no column has a name of an earlier one.
_USUAL_NAMES = {
    "id": ("id", "question_id query_id example_id qid _id"),
    "query": ("query question user_input queries questions query_text question_text", "input", "prompt q"),
    "reference_answer": (
        "reference_answer reference ground_truth ground_truths ground_truth_answer reference_answers "
        "expected_answer expected_answers expected_output expected_response gold_answer gold_answers "
        "golden_answer golden_answers correct_answer ideal_answer",
        "expected gold ideal",
        "answer answers",
        "target output a",
    ),
    "reference_contexts": (
        "reference_contexts reference_context ground_truth_contexts ground_truth_context gold_contexts "
        "gold_context expected_contexts expected_context relevant_contexts",
        "contexts context passages passage",
    ),
    "relevant_document_ids": (
        "relevant_document_ids relevant_document_id relevant_doc_ids relevant_doc_id relevant_ids "
        "reference_context_ids gold_doc_ids",
        "document_ids document_id doc_ids doc_id",
    ),
    "tags": ("tags", "tag"),
    "metadata": ("metadata",),
    "split": ("split",),
    "synthetic": ("synthetic",),
}
# Beside one of these, `contexts` and `doc_ids` are what an old run retrieved, not what it should have.
_RUN_OUTPUTS = frozenset({"answer", "response", "output", "actualoutput", "generatedanswer", "prediction"})
_RETRIEVED = ("reference_contexts", "relevant_document_ids")


def plain_name(column: str) -> str:
    """`Reference Answer`, `referenceAnswer` and `reference_answer` are one name."""
    return re.sub(r"[\W_]+", "", column.casefold()) or column


_RANKS = {
    field: [frozenset(map(plain_name, rank.split())) for rank in ranks]
    for field, ranks in _USUAL_NAMES.items()
}


class Naming:
    """The usual column names, together with those that the caller chose."""

    def __init__(self, field_map: DatasetFieldMap | None = None) -> None:
        self._given = dataclasses.asdict(field_map) if field_map else {}
        self.renamed = {field: name for field, name in self._given.items() if name != field}
        self._ranks = _RANKS | {
            field: [frozenset({plain_name(name)})] for field, name in self.renamed.items()
        }

    def fields_among(self, columns: Iterable[str]) -> set[str]:
        names = {plain_name(column) for column in columns if len(column) < 256}
        return {field for field, ranks in self._ranks.items() if any(rank & names for rank in ranks)}

    def resolve(self, columns: Iterable[str]) -> dict[str, str]:
        """The column of each field that has one. Raises `ValueError` if that is ambiguous."""
        free = {column: plain_name(column) for column in columns}
        chosen = {field: name for field, name in self._given.items() if name in free}
        for name in chosen.values():
            del free[name]
        for field in (*self.renamed, *self._ranks):
            if field in chosen:
                continue
            from_a_run = field in _RETRIEVED and not _RUN_OUTPUTS.isdisjoint(free.values())
            for rank in self._ranks[field][: 1 if from_a_run else None]:
                found = [column for column, name in free.items() if name in rank]
                if len(found) > 1:
                    raise ValueError(
                        f"the columns {found[0]!r} and {found[1]!r} could both be the {field}; "
                        f"rename one, or pass field_map=DatasetFieldMap({field}={found[0]!r})"
                    )
                if found:
                    chosen[field] = found[0]
                    del free[found[0]]
                    break
        if "query" not in chosen:
            raise ValueError(self.no_question())
        return chosen

    def no_question(self) -> str:
        if "query" in self.renamed:
            return f"no column is named {self.renamed['query']!r}, which field_map gives for the query"
        return (
            "no column holds the questions; name one 'question', 'query' or 'user_input' in a header, "
            "or pass field_map=DatasetFieldMap(query=...)"
        )
