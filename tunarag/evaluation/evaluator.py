"""Runs any evaluator, and turns a plain scoring function into one.

Besides `evaluate`, an evaluator may have `metric_names` (what it will report) and `accepted_kwargs` (the
evaluation kwargs that it takes, when its signature does not say).
"""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from tunarag.contracts import Evaluator
from tunarag.domain import MetricValue, ValueStatus
from tunarag.errors import EvaluationError
from tunarag.evaluation.objective import OBJECTIVE_METRIC
from tunarag.serialization import canonicalize
from tunarag.threads import call

MetricScorer = Callable[[Any, Any], float | Awaitable[float | None] | None]


class MetricEvaluator:
    """One metric from `scorer(output, example)`, sync or async. `None`, NaN and infinity mean no score.

    `identity` stands for what the scorer depends on but its code does not show, such as a file or a service.
    """

    def __init__(
        self,
        name: str,
        scorer: Callable[..., float | Awaitable[float | None] | None],
        *,
        status: ValueStatus = ValueStatus.EXACT,
        identity: Any = None,
    ) -> None:
        self.name = checked_name(name)
        if not callable(scorer):
            raise TypeError("metric scorer must be callable")
        self.metric_names = (name,)
        self.accepted_kwargs = _declared_kwargs(scorer)
        self._scorer = scorer
        self._status = ValueStatus(status)
        self._identity = canonicalize(identity)

    async def evaluate(self, output: Any, example: Any, **kwargs: Any) -> tuple[MetricValue, ...]:
        score = await call(self._scorer, output, example, **_only(kwargs, self.accepted_kwargs))
        if score is not None and (isinstance(score, bool) or not isinstance(score, Real)):
            raise _not_numeric(self.name, score)
        return (metric_value(self.name, score, self._status),)

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import digest_code

        return {
            "name": self.name,
            "status": self._status.value,
            "scorer": digest_code(self._scorer),
            "identity": self._identity,
        }


def checked_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ValueError("metric name must not be empty")
    if name == OBJECTIVE_METRIC:
        raise ValueError(f"metric name is reserved: {name}")
    return name


def metric_value(
    name: str, score: Any, status: ValueStatus = ValueStatus.EXACT, coverage: float = 1.0
) -> MetricValue:
    """A finite float, or else unavailable with no coverage."""
    if score is not None and status != ValueStatus.UNAVAILABLE:
        try:
            finite = math.isfinite(score)
        except (TypeError, OverflowError):
            raise _not_numeric(name, score) from None
        if finite:
            return MetricValue(name, float(score), ValueStatus(status), float(coverage))
    return MetricValue(name, None, ValueStatus.UNAVAILABLE, 0.0)


def metric_names(evaluator: Evaluator) -> tuple[str, ...] | None:
    """The metrics that it reports, or `None` if only running it will tell."""
    names = getattr(evaluator, "metric_names", None)
    return tuple(names) if isinstance(names, list | tuple) else None


def accepted_kwargs(evaluator: Evaluator) -> frozenset[str] | None:
    """The evaluation kwargs that it takes, or `None` if it takes any."""
    if not hasattr(evaluator, "accepted_kwargs"):
        return _declared_kwargs(evaluator.evaluate)
    return None if evaluator.accepted_kwargs is None else frozenset(evaluator.accepted_kwargs)


async def evaluate(
    evaluator: Evaluator, output: Any, example: Any, kwargs: Mapping[str, Any] | None = None
) -> tuple[MetricValue, ...]:
    """An evaluator's metrics, each a finite float or unavailable. It gets only the kwargs that it takes."""
    taken = _only(kwargs, accepted_kwargs(evaluator)) if kwargs else {}
    result = await call(evaluator.evaluate, output, example, **taken)
    metrics: dict[str, MetricValue] = {}
    for metric in result if isinstance(result, Iterable) else (result,):
        if not isinstance(metric, MetricValue):
            raise _broken(evaluator, f"must return MetricValue objects, not {type(metric).__name__}")
        if metric.name == OBJECTIVE_METRIC:
            raise _broken(evaluator, f"reports {OBJECTIVE_METRIC}, a reserved name")
        if metric.name in metrics:
            raise _broken(evaluator, f"reports the metric {metric.name!r} twice")
        metrics[metric.name] = metric_value(metric.name, metric.value, metric.status, metric.coverage)
    return tuple(metrics.values())


def _declared_kwargs(function: Callable[..., Any]) -> frozenset[str] | None:
    """The names that a function takes after the output and the example."""
    try:
        signature = inspect.signature(function)
        filled = signature.bind_partial(None, None).arguments
    except (TypeError, ValueError):
        return frozenset()
    rest = [parameter for name, parameter in signature.parameters.items() if name not in filled]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest):
        return None
    return frozenset(p.name for p in rest if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))


def _only(kwargs: Mapping[str, Any], accepted: frozenset[str] | None) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if accepted is None or name in accepted}


def _not_numeric(name: str, score: object) -> EvaluationError:
    kind = type(score).__name__
    hint = "; wrap it in float()" if kind.startswith("bool") else ""
    return EvaluationError(
        f"evaluator score must be numeric or None, but {name!r} gave a {kind}{hint}",
        stage="evaluation",
        details={"metric": name, "value_type": kind},
    )


def _broken(evaluator: Evaluator, problem: str) -> EvaluationError:
    return EvaluationError(f"{type(evaluator).__name__}.evaluate {problem}", stage="evaluation")
