"""Metrics that compare the answer with the reference answer."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, ClassVar

from tunarag.domain import MetricValue
from tunarag.evaluation.evaluator import checked_name, metric_value
from tunarag.evaluation.shapes import references_of, required_answer
from tunarag.evaluation.text import ARTICLES, phrase, tokens, without_articles


class AnswerMetric(ABC):
    """The best score against any right answer. An example without one has no score."""

    default_name: ClassVar[str]
    accepted_kwargs: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, *, name: str | None = None) -> None:
        self.name = checked_name(self.default_name if name is None else name)
        self.metric_names = (self.name,)

    @abstractmethod
    def compare(self, answer: list[str], reference: list[str]) -> float: ...

    def score(self, output: Any, example: Any) -> float | None:
        if not (references := references_of(example)):
            return None
        answer = tokens(required_answer(output, self.name))
        return max(self.compare(answer, tokens(reference)) for reference in references)

    async def evaluate(self, output: Any, example: Any) -> tuple[MetricValue, ...]:
        return (metric_value(self.name, self.score(output, example)),)

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import digest_code

        # Raise the revision whenever tokens or shapes change, so that stored scores are not reused.
        return {"name": self.name, "code": digest_code(type(self)), "revision": 1}


class ExactMatch(AnswerMetric):
    """1 if the answer is the reference, apart from case, punctuation and English articles."""

    default_name = "exact_match"

    def compare(self, answer: list[str], reference: list[str]) -> float:
        return float(without_articles(answer) == without_articles(reference))


class Contains(AnswerMetric):
    """1 if the reference's tokens appear in the answer, in a row."""

    default_name = "contains"

    def compare(self, answer: list[str], reference: list[str]) -> float:
        has_article = len(reference) > 1 and reference[0] in ARTICLES
        return float(phrase(reference[has_article:]) in phrase(answer))


class TokenF1(AnswerMetric):
    """The harmonic mean of precision and recall over the tokens that answer and reference share."""

    default_name = "token_f1"

    def compare(self, answer: list[str], reference: list[str]) -> float:
        given, wanted = Counter(without_articles(answer)), Counter(without_articles(reference))
        shared = (given & wanted).total()
        return 2 * shared / (given.total() + wanted.total()) if shared else 0.0
