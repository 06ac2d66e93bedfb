"""A running study's state, which its planner and its scheduler share."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from tunarag.candidates import candidate_key
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.engine.backlog import Backlog
from tunarag.engine.budget import Budget
from tunarag.engine.events import Announcer
from tunarag.engine.misses import BlindLimits, Misses
from tunarag.engine.setup import Setup
from tunarag.engine.trials import LiveTrial
from tunarag.evaluation.evaluator import metric_value
from tunarag.evaluation.objective import USAGE_METRICS, usage_metrics
from tunarag.execution.journal import Journal
from tunarag.failures import Failure
from tunarag.records import TrialStatus
from tunarag.stopping import StopCondition, StopContext
from tunarag.storage.database import Database
from tunarag.storage.leases import Lease
from tunarag.storage.rows import Sample


@dataclass(frozen=True, slots=True)
class Progress:
    study_id: str
    samples: int
    """Finished, whether paid for or reused."""
    reused: int
    misses: int
    trials: int
    cost: float | None
    """`None` while some of it is unknown."""
    elapsed_seconds: float
    share: float
    """The used part of the tightest budget, from 0 to 1."""
    best_candidate: Candidate | None
    best_score: float | None


class Study(Journal):
    def __init__(
        self,
        setup: Setup,
        examples: Sequence[KeyedExample],
        database: Database,
        lease: Lease,
        *,
        seed: int,
        last_event: int,
    ) -> None:
        super().__init__(database, lease.id, lease)
        self.setup = setup
        self.examples = examples
        self.seed = seed
        self.announcer = Announcer(self, setup.callbacks, last_event)
        self.budget = Budget(setup.stop_conditions, setup.settings.max_trials, setup.clock)
        self.misses = Misses(len(examples), setup.objective, setup.settings.max_miss_rate)
        self._blind_limits = BlindLimits(setup.objective)
        self.backlog = Backlog()
        self.trials: dict[str, LiveTrial] = {}
        """By candidate hash. The latest may not have begun."""
        self.begun: dict[str, LiveTrial] = {}
        """By id."""
        self.next_sequence = 0
        self.in_flight = 0
        self.finished = 0
        self.reused = 0
        self.cost_known = True
        self.keeps_usage = False
        self.best: tuple[Candidate, float] | None = None
        self.stop_reason: str | None = None
        """Set once a stop condition has fired. Trials that have begun may still finish."""
        self.changed = asyncio.Event()
        named = {term.metric for term in setup.objective.terms} | set(setup.objective.limits)
        self._usage_metrics = [name for name in USAGE_METRICS if name in named]

    @property
    def progress(self) -> Progress:
        budget = self.budget
        return Progress(
            self.study_id,
            self.finished,
            self.reused,
            self.misses.count,
            len(self.begun),
            budget.exact_cost + budget.estimated_cost if self.cost_known else None,
            budget.elapsed,
            budget.share(len(self.examples)),
            *(self.best or (None, None)),
        )

    def trial_for(self, candidate: Candidate) -> LiveTrial:
        key = candidate_key(candidate)
        if key not in self.trials:
            self.trials[key] = LiveTrial(candidate, self, self.announcer, self.setup.retry_policy)
        return self.trials[key]

    def begin(self, trial: LiveTrial) -> None:
        if trial.status is TrialStatus.PENDING:
            trial.begin(self.next_sequence)
            self.begun[trial.id] = trial
            self.next_sequence = max(self.next_sequence, trial.sequence + 1)

    def end(self, trial: LiveTrial, *, cancelled: bool = False) -> asyncio.Future[object]:
        self.begin(trial)
        changes = self.changes()
        trial.end(changes, self.setup.objective, cancelled=cancelled)
        return self.commit(changes)

    def spent(self, records: Sequence[UsageRecord], trial_id: str | None) -> None:
        self.budget.add(records)
        if (trial := self.begun.get(trial_id or "")) and not trial.ended:
            trial.usage_count += len(records)
            if self.keeps_usage:
                trial.usage.extend(records)

    def count(
        self, trial: LiveTrial, position: int, sample: Sample, failure: Failure | None
    ) -> dict[str, float | None]:
        """Adds a finished sample to the totals, and returns its value for each metric."""
        metrics = self._metrics(sample)
        values = {metric.name: metric.value for metric in metrics}
        trial.finished += 1
        trial.reused += sample.reused
        self.finished += 1
        self.reused += sample.reused
        self.cost_known &= sample.measured
        if not trial.ended:
            trial.tally.add(metrics)
        score = self.setup.objective.score(values)
        self.misses.add(trial, position, score, sample, failure)
        if score is not None:
            self._blind_limits.add(trial, values)
            if self._blind_limits.hopeless:
                self.stop_reason = self.stop_reason or "unmeasured_limit"
        return values

    def check_stop(self, conditions: Sequence[StopCondition], context: StopContext) -> None:
        if self.stop_reason is None:
            self.stop_reason = next((type(c).__name__ for c in conditions if c.should_stop(context)), None)

    def stop_context(self, scores: Sequence[float | None], successful: int, failed: int) -> StopContext:
        budget = self.budget
        return StopContext(
            len(scores),
            budget.exact_cost,
            budget.estimated_cost,
            budget.elapsed,
            successful,
            failed,
            tuple(scores),
            samples=self.finished - self.reused,
        )

    def _metrics(self, sample: Sample) -> tuple[MetricValue, ...]:
        metrics = sample.metrics or ()
        if sample.failed or not self._usage_metrics:
            return metrics
        usage = usage_metrics(sample.cost, sample.latency_seconds, sample.input_tokens, sample.output_tokens)
        own = {metric.name for metric in metrics}
        return (*metrics, *(metric_value(n, usage[n]) for n in self._usage_metrics if n not in own))
