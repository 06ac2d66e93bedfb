"""A tunable's config space, in the forms that the SDK is known to understand."""

import logging
from typing import Any

from tunarag.evaluation.kwargs import EvaluationKwarg
from tunarag.policies import Exploration, PromotionPolicy
from tunarag.tunable import Tunable
from tunarag_service.serving.labels import LabelledSpace, label
from tunarag_service.serving.names import MetricNames

logger = logging.getLogger(__name__)

_MAX_LISTED = 50  # the contract's limit on constraints, objectives and evaluation kwargs


def config_space(tunable: Tunable, space: LabelledSpace, names: MetricNames) -> dict[str, Any]:
    """Raises `ValueError` for a tunable that the contract cannot describe."""
    constraints = _constraints(tunable, names)
    exploration, policy = tunable.exploration, tunable.promotion_policy
    described = _filled(
        schema_version="0.9",
        tunable_id=tunable.id,
        tunables=space.variables,
        objectives=_objectives(tunable, names),
        defaults={each["name"]: each["default"] for each in space.variables if "default" in each},
        constraints=constraints,
        exploration=exploration and _exploration(exploration, names, "structural" in constraints),
        promotion_policy=policy and _promotion(tunable, policy, names),
        evaluation_kwargs=[_kwarg(kwarg) for kwarg in tunable.evaluation_kwargs],
    )
    for part in ("objectives", "evaluation_kwargs"):
        if len(described.get(part, ())) > _MAX_LISTED:
            raise ValueError(f"Traigent takes at most {_MAX_LISTED} {part}")
    return {**described, "measures": names.measures}


def _objectives(tunable: Tunable, names: MetricNames) -> list[dict[str, Any]]:
    terms = [term for term in tunable.objective.terms if term.weight]  # the SDK raises for a weight of 0
    if len({term.metric for term in terms}) < len(terms):
        raise ValueError("Traigent takes each metric only once in an objective")
    return [
        {"name": names.of_trial(term.metric), "direction": term.direction.value, "weight": float(term.weight)}
        for term in terms
    ]


def _constraints(tunable: Tunable, names: MetricNames) -> dict[str, Any]:
    rules = [constraint.render(label) for constraint in tunable.space.constraints]
    for number, rule in enumerate(rules, 1):
        if rule is None:
            logger.warning(
                "constraint %d of %s cannot be sent to Traigent, so each config that breaks it will be a "
                "failed trial there; write it with Param, on parameters named like Python variables",
                *(number, tunable.id),
            )
    written = [rule for rule in rules if rule]
    if len(written) > _MAX_LISTED:
        written[_MAX_LISTED - 1 :] = [" and ".join(f"({rule})" for rule in written[_MAX_LISTED - 1 :])]
    limits = tunable.objective.limits.items()
    return _filled(
        structural=[{"expr": rule} for rule in written],
        derived=[{"require": f"metrics.{names.of_mean(name)} <= {limit!r}"} for name, limit in limits],
    )


def _exploration(exploration: Exploration, names: MetricNames, constrained: bool) -> dict[str, Any]:
    parallel, rule = exploration.max_parallel_trials, exploration.convergence
    if parallel and constrained:
        logger.warning("max_parallel_trials is not sent: with constraints it makes the SDK stop a run early")
        parallel = None
    return _filled(
        strategy=exploration.strategy,
        budgets=_filled(
            max_trials=exploration.max_trials,
            max_spend_usd=exploration.max_spend_usd,
            max_wallclock_s=exploration.max_wallclock_s,
        ),
        parallelism=_filled(max_parallel_trials=parallel),
        convergence=rule
        and {"metric": names.of_trial(rule.metric), "window": rule.window, "threshold": rule.threshold},
    )


def _promotion(tunable: Tunable, policy: PromotionPolicy, names: MetricNames) -> dict[str, Any]:
    terms = [term for term in tunable.objective.terms if term.weight]
    return _filled(
        dominance="epsilon_pareto",
        alpha=policy.alpha,
        # The SDK raises unless this names every objective.
        min_effect={names.of_trial(term.metric): policy.metric_effect(term) for term in terms},
        adjust=policy.adjust,
        tie_breakers={names.of_trial(metric): rule for metric, rule in policy.tie_breakers.items()},
        chance_constraints=[
            {"name": names.of_trial(rule.metric), "threshold": rule.threshold, "confidence": rule.confidence}
            for rule in policy.chance_constraints
        ],
    )


def _kwarg(kwarg: EvaluationKwarg) -> dict[str, Any]:
    """A text default may be a rubric, so it leaves only as a choice would."""
    choices = [label(kwarg.name, choice) for choice in kwarg.choices or ()]
    default = label(kwarg.name, kwarg.default)
    return _filled(
        name=kwarg.name,
        type=kwarg.kind,
        description=kwarg.description and kwarg.description[:512],
        domain=_filled(values=choices, range=kwarg.bounds),
        default=default if choices or default == kwarg.default else None,
    )


def _filled(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, {}, [])}
