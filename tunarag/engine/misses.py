"""Watches samples that got no score, so that a study stops paying for what cannot work."""

from array import array
from collections.abc import Mapping

from tunarag.engine.trials import LiveTrial
from tunarag.errors import AdapterError, ConfigurationError, EvaluationError, TunaRAGError
from tunarag.evaluation.objective import USAGE_METRICS, Objective
from tunarag.failures import Failure
from tunarag.storage.rows import Sample

STRIKES = 16
"""A trial with no score is given up after this many misses."""
_STRIKES_ONCE_SUSPECT = 4
_HOPELESS_MISSES = 48
_HOPELESS_TRIALS = 5


class Misses:
    def __init__(self, examples: int, objective: Objective, max_miss_rate: float) -> None:
        self._objective = objective
        self._max_miss_rate = max_miss_rate
        self._ever_scored = bytearray(examples)
        self._times_missed = array("I", bytes(4 * examples))
        self._lowest: float | None = None
        self.count = 0
        self._trials: set[LiveTrial] = set()
        self._example: tuple[Sample, Failure | None] | None = None
        self.given_up = 0

    def add(
        self, trial: LiveTrial, position: int, score: float | None, sample: Sample, failure: Failure | None
    ) -> None:
        if score is not None:
            trial.scored += 1
            self._ever_scored[position] = True
            self._lowest = score if self._lowest is None else min(score, self._lowest)
            return
        trial.missed.append(position)
        trial.first_error = trial.first_error or sample.error or "objective failed: unavailable"
        self._times_missed[position] += 1
        self.count += 1
        self._trials.add(trial)
        self._example = self._example or (sample, failure)

    @property
    def suspect(self) -> bool:
        """There are misses, and nothing has worked yet."""
        return self._lowest is None and self.count > 0

    @property
    def hopeless(self) -> bool:
        return self.suspect and self.count >= _HOPELESS_MISSES and len(self._trials) >= _HOPELESS_TRIALS

    def holds_back(self, trial: LiveTrial, in_flight: int) -> bool:
        """Whether the samples in flight must first show that the trial, or anything at all, works."""
        if trial.in_flight and self.condemns(trial):
            return True
        if not self.suspect or not in_flight:
            return False
        unproven = trial.in_flight > 0 and trial.started >= self._allowance
        return unproven or (self.count + in_flight >= _HOPELESS_MISSES and len(self._trials) > 1)

    def condemns(self, trial: LiveTrial) -> bool:
        """Whether the trial has no score, and has missed enough examples that are not to blame."""
        if trial.scored or len(trial.missed) < self._allowance:
            return False
        return self.suspect or sum(self._ever_scored[position] for position in trial.missed) >= STRIKES

    def fair_score(self, trial: LiveTrial) -> float | None:
        """A score for stop conditions and progress, which no miss has helped."""
        if trial.objective is None or trial.objective.score is None:
            return None
        score = trial.objective.score
        means = {metric.name: metric.value for metric in trial.metrics}
        if any((mean := means.get(name)) is None or mean > at for name, at in self._objective.limits.items()):
            return None
        own = sum(self._ever_scored[at] or self._times_missed[at] < 2 for at in trial.missed)
        if own > self._max_miss_rate * (trial.scored + own):
            return None
        return score - own * max(score - (self._lowest or 0.0), 0.0) / (trial.scored + own)

    def diagnosis(self) -> TunaRAGError:
        """Names the kind of failure, but not its message, which may hold content."""
        assert self._example is not None
        sample, failure = self._example
        start = f"none of the first {self.count} samples got a score, so the study stopped: "
        details = {"example_id": sample.example_id, "sample_id": sample.id}
        if sample.error:
            status = f" (HTTP {failure.status})" if failure and failure.status else ""
            kind, stage = (AdapterError, "adapter") if sample.failed else (EvaluationError, "evaluation")
            error: TunaRAGError = kind(start + sample.error + status, stage=stage, details=details)
            error.details["cause"] = failure.kind if failure else sample.error
            error.add_note(f"For the message and traceback, call store.list_failures({sample.trial_id!r})")
            return error
        available = [metric.name for metric in sample.metrics or () if metric.available]
        lacking = [term.metric for term in self._objective.terms if term.metric not in available]
        problem = self._objective.unserved_by([metric.name for metric in sample.metrics or ()])
        if problem is None and set(lacking) <= set(USAGE_METRICS):
            problem = f"the objective needs {' and '.join(lacking)}; price the model or add a usage_mapper"
        problem = problem or f"the evaluators gave no value for {', '.join(map(repr, lacking))}"
        return ConfigurationError(start + problem, stage="objective", details=details)

    @property
    def _allowance(self) -> int:
        return _STRIKES_ONCE_SUSPECT if self.suspect and self.given_up else STRIKES


class BlindLimits:
    """No trial can win while a metric with a limit is unknown, so paying for more of them is waste."""

    def __init__(self, objective: Objective) -> None:
        self._unmeasured = set(objective.limits)
        self._samples = 0
        self._trials: set[LiveTrial] = set()

    def add(self, trial: LiveTrial, values: Mapping[str, float | None]) -> None:
        """Takes a sample that has a score."""
        if self._unmeasured:
            self._unmeasured = {name for name in self._unmeasured if values.get(name) is None}
            self._samples += 1
            self._trials.add(trial)

    @property
    def hopeless(self) -> bool:
        enough = self._samples >= _HOPELESS_MISSES and len(self._trials) >= _HOPELESS_TRIALS
        return enough and bool(self._unmeasured)
