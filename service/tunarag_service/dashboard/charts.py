"""What the charts show, as data. The browser draws it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from tunarag.analysis.intervals import Interval
from tunarag.analysis.ranking import pareto_front
from tunarag.analysis.result import TrialSummary
from tunarag.evaluation.objective import USAGE_METRICS
from tunarag_service.dashboard import formats
from tunarag_service.dashboard.snapshots import Snapshot

_NOTED_SETTINGS = 8
_TRADE_OFFS = {"cost": "cost", "latency_ms": "latency"}


@dataclass(frozen=True, slots=True)
class Chart:
    name: str
    title: str
    caption: str
    data: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Scale:
    """An axis that several small interval plots share."""

    low: float
    high: float

    @classmethod
    def over(cls, intervals: Iterable[Interval | None], *also: float) -> Self:
        ends = [end for i in intervals if i for end in (i.low, i.mean, i.high) if end is not None]
        return cls(min([*ends, *also], default=0.0), max([*ends, *also], default=0.0))

    @property
    def decimals(self) -> int:
        """As many as can be told apart along it."""
        return max(3, 1 - math.floor(math.log10(self.high - self.low or 1)))

    def at(self, value: float) -> str:
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return f"{4 + 92 * share:.1f}%"


def charts(study: Snapshot) -> Iterator[Chart]:
    scored = [trial for trial in study.result.trials if trial.score]
    if chart := _best_against_spend(study, scored):
        yield chart
    for metric in _TRADE_OFFS:
        if chart := _trade_off(study, scored, metric):
            yield chart


def _best_against_spend(study: Snapshot, scored: list[TrialSummary]) -> Chart | None:
    ran = sorted((part for part in study.activity if not part.held_out), key=lambda part: part.last_at)
    priced = any(part.cost for part in ran) and not any(part.unpriced for part in ran)
    amounts = accumulate(part.cost if priced else part.paid for part in ran)
    spent = dict(zip((part.trial for part in ran), amounts, strict=True))
    trials = {trial.sequence: trial for trial in scored}
    points, line = [], []
    best = len(scored) + 1
    for sequence, amount in spent.items():
        if (trial := trials.get(sequence)) and trial.score:
            points.append(_point(trial, amount, trial.score.mean))
            if trial.rank and trial.rank < best:
                best = trial.rank
                line.append({"x": amount, "y": trial.score.mean})
                points[-1]["role"] = points[-1]["role"] or "front"
    if not points:
        return None
    line += [{**step, "x": max(spent.values())} for step in line[-1:]]
    axes = {"x": "Spent on the pipeline" if priced else "Samples paid for", "y": "Score"}
    return Chart(
        "progress",
        "Best against spend",
        "Trials in the order in which they last ran. The line follows the best so far.",
        {**axes, "unit": "cost" if priced else "count", "points": points, "line": line},
    )


def _trade_off(study: Snapshot, scored: list[TrialSummary], metric: str) -> Chart | None:
    known = [trial for trial in scored if metric in trial.intervals]
    if not any(trial.intervals[metric].mean for trial in known):
        return None
    points = {t.sequence: _point(t, t.intervals[metric].mean, _quality(study, t)) for t in known}
    # The front of these two axes is a part of the study's, which also weighs the third.
    eligible = {
        t.sequence: (points[t.sequence]["y"], points[t.sequence]["x"], 0.0) for t in known if t.pareto
    }
    front = sorted((points[sequence] for sequence in pareto_front(eligible)), key=lambda point: point["x"])
    for point in front:
        point["role"] = point["role"] or "front"
    noun = _TRADE_OFFS[metric]
    caption = f"The line is the Pareto front: the best quality at each {noun}."
    if left_out := len(scored) - len(known):
        caption += f" Left out, as the {noun} is unknown: {formats.count(left_out, 'trial')}."
    axes = {"x": f"Mean {noun} of a call", "y": "Quality", "unit": metric}
    line = [{"x": point["x"], "y": point["y"]} for point in front]
    line += [{**step, "x": max(point["x"] for point in points.values())} for step in line[-1:]]
    return Chart(
        noun, f"Quality against {noun}", caption, {**axes, "points": [*points.values()], "line": line}
    )


def _quality(study: Snapshot, trial: TrialSummary) -> float:
    """The score without its terms for cost, latency and tokens."""
    assert trial.score
    terms = study.objective.terms if study.objective else ()
    usage = [term for term in terms if term.metric in USAGE_METRICS and term.metric in trial.intervals]
    return float(trial.score.mean - sum(t.contribution(trial.intervals[t.metric].mean) for t in usage))


def _point(trial: TrialSummary, x: float, y: float) -> dict[str, Any]:
    settings = list(trial.candidate.parameters.items())[:_NOTED_SETTINGS]
    return {
        "x": x,
        "y": y,
        "trial": trial.sequence,
        "role": "best" if trial.rank == 1 else "defaults" if trial.is_defaults else "",
        "notes": [f"{formats.clip(name, 24)} = {formats.label(value, 24)}" for name, value in settings],
    }
