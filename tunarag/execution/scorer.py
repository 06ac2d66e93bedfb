"""Scores outputs. Each evaluator's scoring is a stored step of its own, so none is paid for twice."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from tunarag.contracts import Evaluator
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import MetricValue
from tunarag.errors import EvaluationError
from tunarag.evaluation.evaluator import accepted_kwargs, evaluate, metric_names, metric_value
from tunarag.execution.calls import Outcome, metered
from tunarag.execution.jobs import Output, Scored, Trial
from tunarag.execution.journal import Journal
from tunarag.execution.retries import Retrier, Sleeper, filed_under
from tunarag.failures import Failure
from tunarag.fingerprints import Fingerprint
from tunarag.metering import Meter
from tunarag.pricing import Price
from tunarag.retry import RetryPolicy
from tunarag.serialization import canonical_json
from tunarag.storage.rows import Role


class Scorer:
    """`fingerprints` has one for each evaluator, and `prices` are for the models that judges call."""

    def __init__(
        self,
        evaluators: Sequence[Evaluator],
        fingerprints: Sequence[Fingerprint],
        *,
        slots: int,
        policy: RetryPolicy,
        prices: Mapping[str, Price] | None = None,
        sleeper: Sleeper = asyncio.sleep,
    ) -> None:
        self._evaluators = evaluators
        self._fingerprints = fingerprints
        self._policy = policy
        self._prices = prices
        self._retrier = Retrier(Role.JUDGE, policy, slots, sleeper)

    def keys(
        self, study_id: str, example: KeyedExample, kwargs: Mapping[str, Any] | None = None
    ) -> list[str]:
        """For each evaluator, all that its score depends on besides the output."""
        keys = []
        for index, (evaluator, known) in enumerate(zip(self._evaluators, self._fingerprints, strict=True)):
            scope = known.scope(f"{study_id}/{index}")
            key = hashlib.sha256(f"{known.digest}/{scope}/{example.key}".encode())
            if kwargs:
                accepted = accepted_kwargs(evaluator)
                if taken := {name: kwargs[name] for name in kwargs if accepted is None or name in accepted}:
                    key.update(canonical_json(taken))
            keys.append(key.hexdigest()[:32])
        return keys

    async def score(
        self,
        journal: Journal,
        output: Output,
        example: KeyedExample,
        trial: Trial | None = None,
        *,
        kwargs: Mapping[str, Any] | None = None,
        ranks: bool = True,
    ) -> Scored:
        """Runs the evaluators whose scores the output lacks. With `ranks`, the sample is ranked by them."""
        scored = Scored(())
        metrics: dict[str, MetricValue] = {}
        changes = journal.changes()
        for evaluator, key in zip(
            self._evaluators, self.keys(journal.study_id, example, kwargs), strict=True
        ):
            if key not in output.scores:
                if changes.rows:  # the next evaluator may be slow, or never return
                    journal.commit(changes, more_follows=True)
                    changes = journal.changes()
                outcome = await self._run(evaluator, journal, output, example, trial, kwargs)
                journal.add_usage(changes, outcome.spend.records, Role.JUDGE, *filed_under(trial))
                changes.add_score(output.id, key, outcome.value, outcome.failure)
                _add_outcome(scored, outcome)
                if outcome.failure:
                    for name in metric_names(evaluator) or ():
                        metrics.setdefault(name, metric_value(name, None))
                    continue
                output.scores[key] = outcome.value
            for metric in output.scores[key]:
                if metric.name in metrics:
                    clash = EvaluationError(f"two evaluators report the metric {metric.name!r}")
                    scored.failure = Failure.of(clash, "evaluation")
                    changes.add_score(output.id, key, None, scored.failure)
                    metric = metric_value(metric.name, None)
                metrics[metric.name] = metric
        scored.metrics = tuple(metrics.values())
        if ranks:
            changes.rank_by(output.id, scored.metrics, scored.failure.summary if scored.failure else None)
        if changes.rows:
            scored.stored = journal.commit(changes)
        return scored

    async def _run(
        self,
        evaluator: Evaluator,
        journal: Journal,
        output: Output,
        example: KeyedExample,
        trial: Trial | None,
        kwargs: Mapping[str, Any] | None,
    ) -> Outcome:
        return await self._retrier.run(
            lambda: metered(
                lambda: evaluate(evaluator, output.load(), example.example, kwargs),
                Meter("judge", self._prices),
                stage="evaluation",
                free=True,
                seconds=self._policy.sample_timeout_seconds,
                late=lambda record: journal.commit_usage((record,), Role.JUDGE, *filed_under(trial)),
                parameters=trial.candidate.parameters if trial else None,
            ),
            journal,
            trial,
        )


def _add_outcome(scored: Scored, outcome: Outcome) -> None:
    scored.fresh = True
    scored.failure = scored.failure or outcome.failure
    scored.unpriced += outcome.spend.unpriced
    scored.cost = (
        None if scored.cost is None or outcome.spend.cost is None else scored.cost + outcome.spend.cost
    )
