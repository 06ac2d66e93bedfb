"""A stored sample with its question and answer, ready to be read."""

from dataclasses import dataclass
from typing import Any, Self

from tunarag.evaluation.objective import Objective, usage_metrics
from tunarag.evaluation.shapes import Retrieved, answer_of, documents_of
from tunarag.outputs import readable_output
from tunarag.storage.rows import packed_value
from tunarag.storage.studies import AnyRow
from tunarag_service.dashboard.formats import pretty


@dataclass(frozen=True, slots=True)
class Shown:
    row: AnyRow
    output: Any
    scores: dict[str, float | None]
    """What evaluators reported."""
    usage: dict[str, float | None]
    score: float | None

    @classmethod
    def of(cls, row: AnyRow, objective: Objective | None) -> Self:
        scores = {name: packed_value(entry) for name, entry in (row.metrics or {}).items()}
        usage = usage_metrics(row.cost, row.latency_seconds, row.input_tokens, row.output_tokens)
        score = objective.score(usage | scores) if objective and row.metrics is not None else None
        return cls(row, None if row.body is None else readable_output(row.body), scores, usage, score)

    @property
    def measures(self) -> dict[str, float | None]:
        """The scores, and then the usage that no evaluator reported itself."""
        return self.scores | {name: value for name, value in self.usage.items() if name not in self.scores}

    @property
    def outcome(self) -> str:
        """What to say in place of a score."""
        return "failed" if self.row.failed else "not scored" if self.row.metrics is None else "no score"

    @property
    def question(self) -> str:
        """An example of the user's own shape is shown whole."""
        return pretty(self._field("query") or self._field("question") or self.row.content)

    @property
    def reference(self) -> str | None:
        reference = self._field("reference_answer")
        return None if reference is None else pretty(reference)

    @property
    def answer(self) -> str | None:
        """An output with no answer in a usual place is shown whole. `None` when none is stored."""
        if self.row.body is None:
            return None
        answer = answer_of(self.output)
        return pretty(self.output) if answer is None else answer

    @property
    def documents(self) -> list[Retrieved]:
        return [document for document in documents_of(self.output) or () if document.text or document.ids]

    def is_relevant(self, document: Retrieved) -> bool:
        relevant = self._field("relevant_document_ids")
        return isinstance(relevant, list) and any(name in relevant for name in document.ids)

    def _field(self, name: str) -> Any:
        return self.row.content.get(name) if isinstance(self.row.content, dict) else None
