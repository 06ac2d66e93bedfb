"""Plans for a strategy that picks candidates and examples together."""

import time
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real

from tunarag.candidates import candidate_key
from tunarag.contracts import Assignment, Estimate, SampleOutcome, SampleStrategy, SearchContext
from tunarag.domain import Candidate
from tunarag.engine.misses import STRIKES
from tunarag.engine.planner import strategy_errors
from tunarag.engine.study import Study
from tunarag.engine.trials import LiveTrial
from tunarag.execution.jobs import Ran
from tunarag.search.space import SearchSpace
from tunarag.stopping import MaxTrials
from tunarag.threads import in_thread

_REFRESH_SECONDS = 2.0
_MIN_ROUND = 32
_FAILED_AFTER = STRIKES // 2


class SamplePlanner:
    """Its trials end only with the study, so stop conditions see rounds in their place. A round is as many
    samples as the dataset has examples, and its score is the leader's estimate less its error.
    """

    ends_trials = False

    def __init__(self, study: Study, strategy: SampleStrategy) -> None:
        self._study = study
        self._strategy = strategy
        self._conditions = [c for c in study.setup.stop_conditions if not isinstance(c, MaxTrials)]
        self._outcomes: list[SampleOutcome] = []
        self._stalled = False
        """The last plan was empty, and nothing has finished since."""
        self._rounds: list[float | None] = []
        self._round_size = max(len(study.examples), _MIN_ROUND)
        self._round_ends = 0
        self._failed: set[LiveTrial] = set()
        self._refreshed = time.monotonic()
        self._restoring = True

    async def restore(self, trials: Mapping[LiveTrial, set[int]]) -> None:
        study, budget, setup = self._study, self._study.budget, self._study.setup
        context = SearchContext(
            examples=len(study.examples),
            slots=setup.slots,
            seed=study.seed,
            max_samples=budget.max_samples,
            max_trials=budget.max_trials,
            max_cost=budget.max_cost,
            max_seconds=budget.max_seconds,
            max_miss_rate=setup.settings.max_miss_rate,
            defaults=_as_a_start(setup.defaults, getattr(self._strategy, "space", None)),
            limits=tuple(setup.objective.limits.values()),
        )
        with strategy_errors("start"):
            await in_thread(self._strategy.start, context)
        self._round_ends = study.finished + self._round_size

    def sampled(self, trial: LiveTrial, position: int, ran: Ran, values: Mapping[str, float | None]) -> None:
        objective = self._study.setup.objective
        if trial.runnable:
            outcome = SampleOutcome(
                trial.candidate,
                position,
                objective.score(values),
                ran.sample.cost,
                ran.sample.latency_seconds or 0.0,
                ran.build_seconds,
                ran.build_cost,
                tuple(values.get(name) for name in objective.limits),
            )
            self._outcomes.append(outcome)
        if not trial.scored and trial.finished >= _FAILED_AFTER and trial not in self._failed:
            self._failed.add(trial)
            self._rounds.append(None)
            self._check_stop()

    def ended(self, trial: LiveTrial) -> None:
        """The strategy has heard of each sample."""

    async def advance(self) -> None:
        study = self._study
        if self._restoring and (study.backlog.size or study.in_flight):
            return  # stored samples are being scored, and the strategy must not plan them again
        self._restoring = False
        round_over = study.finished >= self._round_ends
        if round_over or time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            leader = await self._refresh()
            if round_over:
                self._round_ends = study.finished + self._round_size
                self._rounds.append(leader.mean - leader.error if leader else None)
                self._check_stop()
        if study.stop_reason:
            study.backlog.clear()
        elif self._wants_samples():
            await self._plan()

    async def finish(self) -> None:
        await self._refresh()
        self._check_stop()

    def _wants_samples(self) -> bool:
        study = self._study
        return (
            study.backlog.size < study.setup.slots
            and (bool(self._outcomes) or not self._stalled)
            and study.budget.allows_samples(study.backlog.size)
            and not study.budget.never_fires(len(study.examples))
        )

    async def _plan(self) -> None:
        study = self._study
        outcomes, self._outcomes = self._outcomes, []
        spent = study.budget.share(len(study.examples))

        def think() -> Sequence[Assignment]:
            if outcomes:
                self._strategy.record(outcomes)
            return self._strategy.plan(spent)

        with strategy_errors("plan"):
            assignments = await in_thread(think)
            planned = [
                (study.trial_for(each.candidate), each.examples) for each in assignments if each.examples
            ]
        for trial, positions in planned:
            study.backlog.add(trial, positions)
        self._stalled = not planned
        study.changed.set()

    async def _refresh(self) -> Estimate | None:
        """Stores the strategy's estimates, which the study is ranked by, and returns the best."""
        study = self._study
        outcomes, self._outcomes = self._outcomes, []

        def think() -> list[tuple[str, Estimate]]:
            if outcomes:
                self._strategy.record(outcomes)
            return [(candidate_key(each.candidate), each) for each in self._strategy.estimates()]

        with strategy_errors("estimates"):
            estimates = await in_thread(think)
        self._stalled &= not outcomes
        self._refreshed = time.monotonic()
        changes = study.changes()
        for key, each in estimates:
            if (trial := study.trials.get(key)) and trial.id:
                changes.update_trial(trial.id, estimate=float(each.mean), estimate_error=float(each.error))
        study.commit(changes)
        leader = max((each for _, each in estimates), key=lambda each: each.mean, default=None)
        study.best = (leader.candidate, leader.mean) if leader else None
        return leader

    def _check_stop(self) -> None:
        failed = len(self._failed)
        context = self._study.stop_context(self._rounds, len(self._rounds) - failed, failed)
        self._study.check_stop(self._conditions, context)


def _as_a_start(defaults: Candidate | None, space: object) -> Candidate | None:
    """The defaults, if the space has a place for them. A number may lie outside its range."""
    if defaults is None or not isinstance(space, SearchSpace):
        return defaults
    values = defaults.parameters
    unplaced = [
        name
        for name, parameter in space.parameters.items()
        if name not in values or not (isinstance(values[name], Real) or parameter.accepts(values[name]))
    ]
    if not unplaced:
        return defaults
    names = ", ".join(map(repr, unplaced))
    warnings.warn(
        f"the search cannot start from the defaults: they have no value of its space for {names}",
        stacklevel=1,
    )
    return None
