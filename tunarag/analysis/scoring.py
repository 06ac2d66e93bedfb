"""What each trial scored once misses count against it. Nothing here changes a stored score."""

from dataclasses import dataclass

import numpy as np

from tunarag.analysis.intervals import (
    ALPHA,
    Floats,
    Interval,
    exact_mean,
    mean_interval,
    paired_interval,
    sum_interval,
)
from tunarag.analysis.table import Indexes, SampleTable
from tunarag.evaluation.objective import USAGE_METRICS, Objective, ObjectiveDirection, ObjectiveTerm


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """One trial, on the examples that are not set aside."""

    examples: Indexes
    by_term: Floats
    """A row for each term and a column for each example. The rows' means add up to the score."""
    score: Interval
    misses: int
    miss_rate: float
    usage_score: float
    """The part of the score that comes from cost, latency and tokens."""


class Scoring:
    """The objective over a table. A miss takes the worst value that its term has, or is bounded by."""

    def __init__(self, table: SampleTable, objective: Objective) -> None:
        self.table = table
        self.objective = objective
        terms = objective.terms
        columns = [table.column(term.metric) for term in terms]
        self._missed = table.by_cell(np.isnan(columns).any(axis=0).astype(float))
        scored = np.zeros(len(table.example_ids), dtype=bool)
        scored[table.example[self._missed < 1]] = True
        self._kept = scored[table.example]
        self.set_aside = _ids(table, np.unique(table.example[~self._kept]))
        self._ranges = [_range(term, column) for term, column in zip(terms, columns, strict=True)]
        self._values = np.array(
            [
                table.by_cell(np.where(np.isnan(column), worst, column))
                for column, (worst, _) in zip(columns, self._ranges, strict=True)
            ]
        )
        self._unit = {name: table.is_unit(name) for name in table.values}
        self._means = {name: table.by_cell(values) for name, values in table.values.items()}
        self._steps = [self._step(term, *ends) for term, ends in zip(terms, self._ranges, strict=True)]

    def intervals(self, trial: int) -> dict[str, Interval]:
        """For each metric that has a value, over the examples where it has one."""
        cells = self.table.cells.get(trial, slice(0))
        known = {name: values[cells][~np.isnan(values[cells])] for name, values in self._means.items()}
        return {name: self._interval(name, known[name]) for name in sorted(known) if len(known[name])}

    def scores(self, trial: int) -> Scores | None:
        cells = self.table.cells.get(trial, slice(0))
        kept = self._kept[cells]
        if not kept.any():
            return None
        terms, values, missed = (
            self.objective.terms,
            self._values[:, cells][:, kept],
            self._missed[cells][kept],
        )
        means = [self._interval(term.metric, row) for term, row in zip(terms, values, strict=True)]
        parts = [_contribution(term, mean) for term, mean in zip(terms, means, strict=True)]
        by_term = np.array([_spread(*row) for row in zip(terms, values, means, strict=True)])
        return Scores(
            examples=self.table.example[cells][kept],
            by_term=by_term,
            score=sum_interval(sum(part.mean for part in parts), parts, by_term),
            misses=int(np.count_nonzero(missed)),
            miss_rate=exact_mean(missed),
            usage_score=sum(p.mean for t, p in zip(terms, parts, strict=True) if t.metric in USAGE_METRICS),
        )

    def difference(self, first: Scores, second: Scores, alpha: float = ALPHA) -> Interval | None:
        """How much better the first is on the examples that both ran, if there are any."""
        mine, theirs = shared(first.examples, second.examples)
        if not len(mine):
            return None
        return paired_interval(first.by_term[:, mine], second.by_term[:, theirs], self._steps, alpha)

    def wrong_examples(self, trial: int) -> tuple[str, ...]:
        """Those that it missed, or where its quality is nearer the worst than the best. Worst first."""
        cells = self.table.cells.get(trial, slice(0))
        missed = self._missed[cells] == 1
        margin = np.zeros(len(missed))
        for term, row, (worst, best) in zip(self.objective.terms, self._values, self._ranges, strict=True):
            if term.metric not in USAGE_METRICS:
                if term.minimum is None and self._unit.get(term.metric):
                    worst, best = 0.0, 1.0
                margin += (
                    term.contribution(row[cells]) - (term.contribution(worst) + term.contribution(best)) / 2
                )
        margin[missed] = -np.inf
        wrong = np.flatnonzero((margin < 0) & self._kept[cells])
        return _ids(self.table, self.table.example[cells][wrong[np.argsort(margin[wrong], kind="stable")]])

    def _interval(self, metric: str, values: Floats) -> Interval:
        return mean_interval(values, unit=self._unit[metric])

    def _step(self, term: ObjectiveTerm, worst: float, best: float) -> float:
        """How far apart two trials could be on an example, although they agreed on all so far."""
        if term.metric in USAGE_METRICS:
            return 0.0
        if self._unit.get(term.metric) and {worst, best} <= {0.0, 1.0}:
            worst, best = 0.0, 1.0
        return float(abs(term.contribution(best) - term.contribution(worst)))


def shared(first: Indexes, second: Indexes) -> tuple[Indexes, Indexes]:
    """Where each of two sorted lists of examples holds those that both hold."""
    if len(first) > len(second):
        theirs, mine = shared(second, first)
        return mine, theirs
    places = np.searchsorted(second, first).clip(max=len(second) - 1)
    found = np.flatnonzero(second[places] == first)
    return found, places[found]


def _range(term: ObjectiveTerm, values: Floats) -> tuple[float, float]:
    """The worst and the best among the term's bounds and values."""
    known = values[~np.isnan(values)]
    ends = [float(known.min()), float(known.max())] if len(known) else []
    ends += [bound for bound in (term.minimum, term.maximum) if bound is not None]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    return (high, low) if term.direction is ObjectiveDirection.MINIMIZE else (low, high)


def _contribution(term: ObjectiveTerm, mean: Interval) -> Interval:
    if mean.low is None or mean.high is None:
        return Interval(term.contribution(mean.mean), None, None, mean.examples)
    low, high = sorted((term.contribution(mean.low), term.contribution(mean.high)))
    return Interval(term.contribution(mean.mean), low, high, mean.examples)


def _spread(term: ObjectiveTerm, values: Floats, mean: Interval) -> Floats:
    """Each example's share of a term. Bounds clamp the mean, so single examples may pass them."""
    if term.minimum is None or term.maximum is None:
        shares: Floats = term.contribution(values)
    elif not term.minimum <= mean.mean <= term.maximum:
        shares = np.full(len(values), term.contribution(mean.mean))
    elif term.direction is ObjectiveDirection.MINIMIZE:
        shares = term.slope * (term.maximum - values)
    else:
        shares = term.slope * (values - term.minimum)
    return shares


def _ids(table: SampleTable, examples: Indexes) -> tuple[str, ...]:
    return tuple(dict.fromkeys(table.example_ids[example] for example in examples.tolist()))
