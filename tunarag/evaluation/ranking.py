"""Metrics of the retrieved documents. A relevant item counts once, however often it is retrieved."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from tunarag.checks import require_integer
from tunarag.domain import MetricValue
from tunarag.errors import EvaluationError
from tunarag.evaluation.evaluator import checked_name, metric_value
from tunarag.evaluation.relevance import matches
from tunarag.evaluation.shapes import relevant_of, required_documents


@dataclass(frozen=True, slots=True)
class Ranking:
    hits: list[int]
    """The ranks, from 1, of the documents that cover something new."""
    found: int
    relevant: int
    retrieved: int
    k: int | None


class RankingMetric(ABC):
    """Scores the first `k` documents, or all of them. An example with nothing relevant has no score.

    `id_key` names the one attribute or metadata key that holds a document's id.
    """

    stem: ClassVar[str]
    accepted_kwargs: ClassVar[frozenset[str]] = frozenset({"k"})

    def __init__(self, k: int | None = None, *, name: str | None = None, id_key: str | None = None) -> None:
        self.k = _checked(k)
        self.id_key = id_key
        self.name = checked_name((f"{self.stem}_at_{k}" if k else self.stem) if name is None else name)
        self.metric_names = (self.name,)

    @abstractmethod
    def measure(self, ranking: Ranking) -> float: ...

    def score(self, output: Any, example: Any, k: int | None = None) -> float | None:
        k = _checked(k) or self.k
        ids, contexts = relevant_of(example)
        if not ids and not contexts:
            return None
        documents = required_documents(output, self.name, self.id_key)[:k]
        if (matched := matches(documents, ids, contexts)) is None:
            raise EvaluationError(
                f"{self.name} cannot tell which documents are relevant: they need ids (see id_key) "
                "and the examples relevant_document_ids, or text and the examples reference_contexts",
                stage="evaluation",
            )
        covers, relevant = matched
        hits, found = [], set[str]()
        for rank, covered in enumerate(covers, 1):
            if covered - found:
                hits.append(rank)
                found |= covered
        return self.measure(Ranking(hits, len(found), relevant, len(documents), k))

    async def evaluate(self, output: Any, example: Any, k: int | None = None) -> tuple[MetricValue, ...]:
        return (metric_value(self.name, self.score(output, example, k)),)

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import digest_code

        # Raise the revision whenever relevance or shapes change, so that stored scores are not reused.
        code = digest_code(type(self))
        return {"name": self.name, "k": self.k, "id_key": self.id_key, "code": code, "revision": 1}


class HitRate(RankingMetric):
    """1 if any relevant item was retrieved."""

    stem = "hit_rate"

    def measure(self, ranking: Ranking) -> float:
        return float(bool(ranking.hits))


class Recall(RankingMetric):
    """The share of the relevant items that were retrieved."""

    stem = "recall"

    def measure(self, ranking: Ranking) -> float:
        return ranking.found / ranking.relevant


class Precision(RankingMetric):
    """Hits over `k`, even if fewer were retrieved. Without `k`, hits over the number retrieved."""

    stem = "precision"

    def measure(self, ranking: Ranking) -> float:
        return len(ranking.hits) / (ranking.k or ranking.retrieved or 1)


class MRR(RankingMetric):
    """One over the rank of the first hit."""

    stem = "mrr"

    def measure(self, ranking: Ranking) -> float:
        return 1 / ranking.hits[0] if ranking.hits else 0.0


class NDCG(RankingMetric):
    """Normalised discounted cumulative gain, with a gain of 1 for each hit."""

    stem = "ndcg"

    def measure(self, ranking: Ranking) -> float:
        # A document that covers two items takes one rank in the ideal order too.
        ideal = len(ranking.hits) + ranking.relevant - ranking.found
        return _gain(ranking.hits) / _gain(range(1, min(ideal, ranking.k or ideal) + 1))


def _gain(ranks: list[int] | range) -> float:
    return sum(1 / math.log2(rank + 1) for rank in ranks)


def _checked(k: int | None) -> int | None:
    if k is None:
        return None
    require_integer("k", k, at_least=1)
    return int(k)
