"""The names that metrics travel under: identifiers that the SDK accepts and does not overwrite."""

import logging
import re
import zlib
from collections.abc import Iterable

from tunarag.evaluation.objective import USAGE_METRICS, usage_metrics
from tunarag.storage.rows import Sample
from tunarag.tunable import Tunable
from tunarag_service.serving.refusals import ItemError

logger = logging.getLogger(__name__)

MAX_METRICS = 40  # from 45 on the SDK drops some, and at 50 it aborts the run
_SDK_OWN = frozenset(
    {
        *("cost", "total_cost", "cost_unmeasured", "cost_lower_bound", "latency", "response_time_ms"),
        *("success_rate", "score", "examples_attempted"),
    }
)
# What the SDK works out from each output's cost and latency. Its `cost` is a trial's sum.
_FROM_OUTPUTS = {"cost": "cost", "latency_ms": "latency"}
_MEAN_COST = "cost_per_example"


def identifier(name: str) -> str:
    """`recall@5` becomes `recall_at_5`. Other scripts, and very long names, are told apart by a checksum."""
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", name.replace("@", "_at_"))
    if not name.isascii() or len(plain) > 120:
        plain = f"{plain[:110]}_{zlib.crc32(name.encode(errors='replace')):08x}"
    return f"_{plain}" if plain[0].isdigit() else plain


class MetricNames:
    """Raises `ItemError` for two names that would travel as one."""

    def __init__(self, tunable: Tunable) -> None:
        self._sent: dict[str, str | None] = {}
        self._owners: dict[str, str] = {}
        objective = tunable.objective
        terms = [term.metric for term in objective.terms if term.weight]
        measured = set(USAGE_METRICS) - set(tunable.metric_names)
        self._from_outputs = {name: sent for name, sent in _FROM_OUTPUTS.items() if name in measured}
        self._usage = {}
        """The usage that must travel as a metric of each example, since the SDK has no mean of it."""
        if "tokens" in measured and "tokens" in (*terms, *objective.limits):
            self._usage["tokens"] = self.sent_as("tokens")
        if "cost" in measured and "cost" in objective.limits:
            self._usage["cost"] = self._owners[_MEAN_COST] = _MEAN_COST
        ranking = [name for name in (*terms, *objective.limits) if name not in self._from_outputs]
        for name in (*ranking, *tunable.metric_names):
            self.sent_as(name)
        self.required = [self.of_trial(name) for name in terms if name not in self._from_outputs]
        """An example that lacks one of these takes its trial out of the SDK's ranking."""

    @property
    def measures(self) -> list[str]:
        return list(self._owners)

    def of_trial(self, name: str) -> str:
        """What the SDK calls this metric in a trial's results."""
        return self._from_outputs.get(name) or self.sent_as(name) or identifier(name)

    def of_mean(self, name: str) -> str:
        return self._usage.get(name) or self.of_trial(name)

    def sent_as(self, name: str) -> str | None:
        """None for a metric past the SDK's limit, which is only stored."""
        if name not in self._sent:
            sent = identifier(name)
            sent = f"metric_{sent}" if sent in _SDK_OWN else sent
            if sent in self._owners:
                raise ItemError(
                    f"the metrics {self._owners[sent]!r} and {name!r} both travel as {sent}; rename one"
                )
            if len(self._owners) < MAX_METRICS:
                self._owners[sent], self._sent[name] = name, sent
            else:
                self._sent[name] = None
                logger.warning("the metric %r is stored but not sent: the limit is %d", name, MAX_METRICS)
        return self._sent[name]

    def values(self, scores: Iterable[tuple[str, float | None]], sample: Sample | None) -> dict[str, float]:
        named = [(self.sent_as(name), value) for name, value in scores]
        if sample and self._usage:
            usage = usage_metrics(sample.cost, None, sample.input_tokens, sample.output_tokens)
            named[:0] = [(sent, usage[name]) for name, sent in self._usage.items()]
        return {sent: value for sent, value in named if sent and value is not None}
