"""What the study page and the report show. None of it is content."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunarag.analysis.effects import ParameterEffect
from tunarag.analysis.intervals import ALPHA, Interval, critical_value
from tunarag.analysis.result import TrialSummary
from tunarag.evaluation.objective import USAGE_METRICS
from tunarag_service.dashboard.charts import Scale, charts
from tunarag_service.dashboard.paging import Page
from tunarag_service.dashboard.snapshots import Snapshot

_SHOWN_LEVELS = 12


def overview(study: Snapshot, page: Page) -> dict[str, Any]:
    result, confirmation = study.result, study.result.confirmation
    shown = sorted(result.trials, key=lambda trial: (trial.rank is None, trial.rank, trial.sequence))[
        page.part
    ]
    proved = confirmation and confirmation.winner
    winner = proved or result.best_trial
    effects = [(effect, _levels(effect)) for effect in result.parameter_effects]
    return {
        "study": study,
        "result": result,
        "winner": winner,
        "proved": bool(proved),
        "share": _share(study),
        "page": page,
        "trials": shown,
        "metrics": metric_names(study, result.trials),
        "parameters": _parameter_names(trial.candidate.parameters for trial in result.trials),
        "score_scale": Scale.over(trial.score for trial in shown),
        "gain_scale": confirmation
        and Scale.over((entry.difference for entry in confirmation.finalists), 0.0),
        "charts": list(charts(study)),
        "effects": effects,
        "effect_scale": Scale.over((interval for _, levels in effects for _, interval in levels), 0.0),
    }


def metric_names(study: Snapshot, trials: Sequence[TrialSummary]) -> list[str]:
    """The objective's first and usage last. Tokens appear only where some were counted."""
    terms = [term.metric for term in study.objective.terms] if study.objective else []
    found = {name for t in trials for name in (*t.intervals, *(metric.name for metric in t.metrics))}
    counted = "tokens" in terms or any(t.intervals["tokens"].mean for t in trials if "tokens" in t.intervals)
    usage = [name for name in USAGE_METRICS if counted or name != "tokens"]
    quality = [name for name in dict.fromkeys([*terms, *sorted(found)]) if name not in USAGE_METRICS]
    return quality + usage


def _parameter_names(candidates: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for parameters in candidates for name in parameters))


def _levels(effect: ParameterEffect) -> list[tuple[Any, Interval]]:
    """Of a long list of choices, only the best."""
    levels = list(effect.levels)
    if len(levels) > _SHOWN_LEVELS:
        levels = sorted(levels, key=lambda level: -level.effect)[:_SHOWN_LEVELS]
    z = critical_value(ALPHA)
    return [(at, Interval(at.effect, at.effect - z * at.error, at.effect + z * at.error, 0)) for at in levels]


def _share(study: Snapshot) -> float | None:
    """How much of its tightest limit an unfinished search has used."""
    if study.details is None or study.state not in ("running", "paused"):
        return None
    usage = study.result.usage
    used = {
        "trials": study.total("samples", held_out=False) / max(study.details.examples, 1),
        "samples": study.total("paid", held_out=False),
        "cost": usage.exact_cost + usage.estimated_cost,
        "seconds": study.row.elapsed_seconds,
    }
    return max(
        (min(used[name] / limit, 1.0) for name, limit in study.details.budget.items() if limit), default=None
    )
