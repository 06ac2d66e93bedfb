"""Where each trial of a study stands: its means, its score, and its rank or why it has none."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunarag.analysis.intervals import ALPHA, Interval, critical_value
from tunarag.analysis.ranking import broken_limit, pareto_front, rank, too_many_misses, unproven_limit
from tunarag.analysis.scoring import Scores, Scoring
from tunarag.analysis.table import SampleTable
from tunarag.domain import MetricValue, ValueStatus
from tunarag.evaluation.objective import OBJECTIVE_METRIC, Objective, ObjectiveResult, ObjectiveTerm
from tunarag.records import TrialStatus
from tunarag.storage.details import StudyDetails
from tunarag.storage.studies import AnyRow

_ENOUGH_FOR_A_LIMIT = 20
_UNDER_WAY = TrialStatus.PENDING, TrialStatus.RUNNING
# A study that was written through the store's own methods has only its trials' metrics.
_STORED_OBJECTIVE = Objective((ObjectiveTerm(OBJECTIVE_METRIC),))


class Standings:
    """Trials go by their sequence here. `metrics` are the stored ones, by trial id."""

    def __init__(
        self,
        table: SampleTable,
        details: StudyDetails | None,
        trials: Sequence[AnyRow],
        metrics: Mapping[str, Sequence[MetricValue]],
    ) -> None:
        self._details = details or StudyDetails(_STORED_OBJECTIVE, 0)
        self._rows = {row.sequence: row for row in trials}
        self._estimated = any(row.estimate is not None for row in trials)
        self.scoring = Scoring(table, self._details.objective)
        self._scores = {trial: self.scoring.scores(trial) for trial in self._rows}
        self._fullest = max((len(scores.examples) for scores in self._scores.values() if scores), default=0)
        self._intervals = {trial: self.scoring.intervals(trial) for trial in self._rows}
        self._metrics = {row.sequence: metrics.get(row.id) or self._so_far(row) for row in trials}
        self._score: dict[int, Interval] = {}
        self._reasons = {trial: self._admit(trial) for trial in self._rows}
        self.comparable: dict[int, Scores] = {
            trial: scores for trial, scores in self._scores.items() if scores and trial in self._score
        }
        """The trials whose scores can be trusted, within the limits or not."""
        eligible = [trial for trial, reason in self._reasons.items() if reason is None]
        if self._estimated or not self.comparable:
            self.ranked = sorted(eligible, key=lambda trial: -self._score[trial].mean)
        else:
            self.ranked = rank(self.scoring, {trial: self.comparable[trial] for trial in eligible})
        self._ranks = {trial: place for place, trial in enumerate(self.ranked, 1)}
        self._front = self._pareto_front()

    def fields(self, trial: int) -> dict[str, Any]:
        """This module's part of a `TrialSummary`."""
        scores = self._scores[trial]
        return {
            "metrics": tuple(metric for metric in self._metrics[trial] if metric.name != OBJECTIVE_METRIC),
            "objective": self._objective(trial),
            "examples": len(scores.examples) if scores else 0,
            "misses": scores.misses if scores else 0,
            "score": self._score.get(trial),
            "intervals": self._intervals[trial],
            "rank": self._ranks.get(trial),
            "unranked_reason": self._reasons[trial],
            "pareto": trial in self._front,
        }

    def lead(self) -> Interval | None:
        leaders = [self.comparable[trial] for trial in self.ranked[:2] if trial in self.comparable]
        return self.scoring.difference(leaders[0], leaders[1]) if len(leaders) == 2 else None

    def _admit(self, trial: int) -> str | None:
        """Gives a trial its score if it has earned one. Returns why it cannot win, if it cannot."""
        row, scores = self._rows[trial], self._scores[trial]
        if row.status not in (TrialStatus.SUCCEEDED, *_UNDER_WAY):
            return str(row.error or row.status)
        if self._details.objective is _STORED_OBJECTIVE:
            objective = self._objective(trial)
            if objective is None or objective.score is None:
                return "it has no objective"
            self._score[trial] = Interval(objective.score, None, None, 0)
            return None
        if scores is None:
            return "it has no scored example"
        if reason := too_many_misses(scores, self._details.max_miss_rate):
            return reason
        if self._estimated and row.estimate is None:
            return "the search has no estimate for it"
        self._score[trial] = _estimate(row, len(scores.examples)) if self._estimated else scores.score
        limits, means = self._details.objective.limits, self._intervals[trial]
        few = len(scores.examples) < min(_ENOUGH_FOR_A_LIMIT, self._fullest / 2)
        return broken_limit(limits, means) or (unproven_limit(limits, means) if few else None)

    def _objective(self, trial: int) -> ObjectiveResult | None:
        metrics = self._metrics[trial]
        for metric in metrics:
            if metric.name == OBJECTIVE_METRIC:
                return ObjectiveResult(metric.value, metric.status)
        return self._details.objective.evaluate(metrics) if metrics else None

    def _so_far(self, row: AnyRow) -> list[MetricValue]:
        """The means of a trial that has not ended, as they would be stored if it ended now."""
        table, objective = self.scoring.table, self._details.objective
        if row.status not in _UNDER_WAY or row.sequence not in table.cells:
            return []
        cells, means = table.cells[row.sequence], self._intervals[row.sequence]
        metrics = []
        for name in sorted({*table.reported, *objective.limits, *(term.metric for term in objective.terms)}):
            if name not in means:
                metrics.append(MetricValue(name, None, ValueStatus.UNAVAILABLE, 0.0))
                continue
            coverage = means[name].examples / (cells.stop - cells.start)
            status = table.reported.get(name, ValueStatus.EXACT) if coverage == 1 else ValueStatus.ESTIMATED
            metrics.append(MetricValue(name, means[name].mean, status, coverage))
        return metrics

    def _pareto_front(self) -> set[int]:
        fullest = max((len(scores.examples) for scores in self.comparable.values()), default=0)
        points = {}
        for trial, scores in self.comparable.items():
            # A raw mean over a few examples would reach the front by luck.
            if self._estimated or 2 * len(scores.examples) >= fullest or self._ranks.get(trial) == 1:
                cost, latency = (self._intervals[trial].get(name) for name in ("cost", "latency_ms"))
                quality = round(self._score[trial].mean - scores.usage_score, 12)
                points[trial] = quality, cost.mean if cost else None, latency.mean if latency else None
        return pareto_front(points)


def _estimate(row: AnyRow, examples: int) -> Interval:
    if row.estimate_error is None:
        return Interval(row.estimate, None, None, examples)
    reach = critical_value(ALPHA) * row.estimate_error
    return Interval(row.estimate, row.estimate - reach, row.estimate + reach, examples)
