"""What a study found."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

from tunarag.analysis import reports
from tunarag.analysis.effects import ParameterEffect
from tunarag.analysis.intervals import Interval
from tunarag.analysis.usage import UsageSummary
from tunarag.analysis.verdict import Confirmation
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.evaluation.objective import ObjectiveDirection, ObjectiveResult
from tunarag.records import StudyStatus, TrialStatus


@dataclass(frozen=True, slots=True)
class TrialSummary:
    """`metrics` and `objective` are plain means of what was scored. `score` is what ranks it."""

    id: str
    sequence: int
    candidate: Candidate
    status: TrialStatus
    metrics: tuple[MetricValue, ...]
    usage: Sequence[UsageRecord] = field(repr=False)
    objective: ObjectiveResult | None
    attempts: int
    cached: bool = False
    error: str | None = None
    _: KW_ONLY
    examples: int = 0
    """How many it ran, not counting those that are set aside."""
    misses: int = 0
    score: Interval | None = None
    """The objective with misses counted against it or, under a sample strategy, its estimate."""
    intervals: Mapping[str, Interval] = field(default_factory=dict)
    """For each metric with a value, among them the cost, latency_ms and tokens of one pipeline call."""
    rank: int | None = None
    """The winner's is 1."""
    unranked_reason: str | None = None
    pareto: bool = False
    is_defaults: bool = False
    total_usage: UsageSummary | None = None
    usage_by_role: Mapping[str, UsageSummary] = field(default_factory=dict)

    def metric(self, name: str) -> MetricValue | None:
        return next((metric for metric in self.metrics if metric.name == name), None)


@dataclass(frozen=True, slots=True)
class OptimizationResult:
    """`best_trial` is the search's winner. `confirmation` says whether it held up on unseen examples."""

    study_id: str
    study_status: StudyStatus
    stop_reason: str | None
    trials: tuple[TrialSummary, ...]
    best_trial: TrialSummary | None
    usage: UsageSummary
    _: KW_ONLY
    usage_by_role: Mapping[str, UsageSummary] = field(default_factory=dict)
    """The parts of `usage`, by those of "pipeline", "factory", "judge" and "search" that have any."""
    lead: Interval | None = None
    """The winner's score less the runner-up's, on the examples that both ran."""
    set_aside: tuple[str, ...] = ()
    """The ids of the examples that no candidate could score."""
    wrong_examples: tuple[str, ...] = field(default=(), repr=False)
    """The ids of the examples that the winner gets wrong, worst first."""
    parameter_effects: tuple[ParameterEffect, ...] = ()
    confirmation: Confirmation | None = None
    warnings: tuple[str, ...] = ()

    @property
    def best_candidate(self) -> Candidate | None:
        return self.best_trial.candidate if self.best_trial else None

    @property
    def successful_trials(self) -> tuple[TrialSummary, ...]:
        return tuple(trial for trial in self.trials if trial.status == TrialStatus.SUCCEEDED)

    @property
    def failed_trials(self) -> tuple[TrialSummary, ...]:
        return tuple(trial for trial in self.trials if trial.status == TrialStatus.FAILED)

    @property
    def ranked_trials(self) -> tuple[TrialSummary, ...]:
        """Those that may win, best first. Summaries that were built by hand go by their objective."""
        if any(trial.rank or trial.unranked_reason for trial in self.trials):
            return _in_order((trial.rank, trial) for trial in self.trials)
        scores = ((t.objective.score if t.objective else None, t) for t in self.successful_trials)
        return _in_order(scores, descending=True)

    @property
    def pareto_front(self) -> tuple[TrialSummary, ...]:
        """The trials that no other matches on all of quality, cost and latency."""
        return tuple(trial for trial in self.trials if trial.pareto)

    @property
    def metric_names(self) -> tuple[str, ...]:
        return tuple(sorted({metric.name for trial in self.trials for metric in trial.metrics}))

    def metric_leaders(
        self, name: str, *, direction: ObjectiveDirection = ObjectiveDirection.MAXIMIZE
    ) -> tuple[TrialSummary, ...]:
        """By the plain mean of one metric, however few examples it rests on."""
        if not name.strip():
            raise ValueError("metric name must not be empty")

        def mean(trial: TrialSummary) -> float | None:
            if metric := trial.metric(name):
                return metric.value if metric.available else None
            return trial.intervals[name].mean if name in trial.intervals else None

        scored = (trial for trial in self.trials if trial.status == TrialStatus.SUCCEEDED or trial.rank)
        descending = ObjectiveDirection(direction) is ObjectiveDirection.MAXIMIZE
        return _in_order(((mean(trial), trial) for trial in scored), descending=descending)

    def as_dict(self) -> dict[str, Any]:
        """The report: ids and numbers, with no question, answer or credential."""
        return reports.as_dict(self)

    def to_json(self, *, indent: int | None = 2) -> str:
        return "".join(reports.json_chunks(self, indent))

    def write_json(self, path: str | os.PathLike[str], *, indent: int | None = 2) -> Path:
        return reports.write_json(self, Path(path), indent)

    def write_csv(self, path: str | os.PathLike[str]) -> Path:
        """One row for each trial."""
        return reports.write_csv(self, Path(path))


def _in_order(
    keyed: Iterable[tuple[float | None, TrialSummary]], *, descending: bool = False
) -> tuple[TrialSummary, ...]:
    known = [(-key if descending else key, trial) for key, trial in keyed if key is not None]
    return tuple(trial for _, trial in sorted(known, key=lambda pair: (pair[0], pair[1].sequence)))
