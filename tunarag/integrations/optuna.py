"""A search that any Optuna sampler can drive."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from random import Random
from typing import TYPE_CHECKING, Any

from tunarag.contracts import SearchExhausted
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.errors import MissingOptionalDependencyError
from tunarag.evaluation.objective import OBJECTIVE_METRIC
from tunarag.search.parameters import Categorical, FloatRange, IntegerRange, Parameter, levels_of
from tunarag.search.space import SearchSpace
from tunarag.search.sweeps import shuffled
from tunarag.threads import in_thread

if TYPE_CHECKING:
    from optuna import Study
    from optuna.distributions import BaseDistribution
    from optuna.samplers import BaseSampler

_ASKS = 12


@dataclass(frozen=True, slots=True)
class _Axis:
    """A parameter as Optuna sees it, and the way there and back."""

    distribution: BaseDistribution
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


class OptunaSearch:
    """Uses a copy of `sampler` for each study; without one, TPE with `seed` or else the study's seed.

    A proposal that repeats a candidate or breaks a constraint is never run. When the sampler has made
    only those for a while, a random untried candidate is taken.
    """

    wants_objective = True

    def __init__(
        self, space: SearchSpace, *, sampler: BaseSampler | None = None, seed: int | None = None
    ) -> None:
        if find_spec("optuna") is None:
            raise MissingOptionalDependencyError("OptunaSearch", "optuna")
        from optuna.samplers import BaseSampler

        if sampler is not None and not isinstance(sampler, BaseSampler):
            raise TypeError("sampler must be an instance of an Optuna sampler, such as TPESampler()")
        self.space = space
        self._sampler = sampler
        self._seed = seed
        axes = {name: _axis(parameter) for name, parameter in space.parameters.items()}
        self._axes = {name: axis for name, axis in axes.items() if axis}
        self._distributions = {name: axis.distribution for name, axis in self._axes.items()}
        self._thinking = threading.Lock()
        self.begin(Random().getrandbits(32))

    def begin(self, seed: int) -> None:
        seed = int(seed if self._seed is None else self._seed) % 2**32
        self._study = _new_study(self._sampler, seed)
        self._generator = Random(seed)
        self._spare = shuffled(self.space, self._generator)
        self._taken: set[Hashable] = set()
        self._running: dict[Hashable, int] = {}
        self._failed: list[Hashable] = []

    async def suggest(self) -> Candidate:
        return await in_thread(self._suggest)

    async def observe(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None:
        scores = (metric.value for metric in metrics if metric.name == OBJECTIVE_METRIC and metric.available)
        await in_thread(self._tell, candidate, next(scores, None))

    replay = observe

    def discard(self, candidate: Candidate) -> None:
        self._failed.append(self.space.key(candidate))  # told later, since the sampler may be thinking

    def fingerprint(self) -> dict[str, Any]:
        sampler = None if self._sampler is None else type(self._sampler).__qualname__
        return {"space": self.space.fingerprint(), "sampler": sampler, "seed": self._seed}

    def _suggest(self) -> Candidate:
        with self._thinking:
            while self._failed:
                if (number := self._running.pop(self._failed.pop(), None)) is not None:
                    self._finish(number, "FAIL")
            if len(self._taken) == self.space.size():
                raise SearchExhausted
            for _ in range(_ASKS):
                trial = self._study.ask(self._distributions)
                candidate = self._decode(trial.params)
                key = self.space.key(candidate)
                if not self.space.allows(candidate.parameters):
                    self._finish(trial.number, "PRUNED")  # TPE learns to keep away from pruned trials
                elif key in self._taken:
                    self._finish(trial.number, "FAIL")  # samplers ignore failed ones
                else:
                    self._taken.add(key)
                    self._running[key] = trial.number
                    return candidate
            for candidate in self._spare:
                if (key := self.space.key(candidate)) not in self._taken:
                    self._taken.add(key)
                    return candidate
        raise SearchExhausted

    def _decode(self, params: dict[str, Any]) -> Candidate:
        return Candidate(
            {
                name: self._axes[name].decode(params[name]) if name in params else own.sample(self._generator)
                for name, own in self.space.parameters.items()
            }
        )

    def _tell(self, candidate: Candidate, score: float | None) -> None:
        from optuna.trial import create_trial

        key = self.space.key(candidate)
        with self._thinking:
            self._taken.add(key)
            if key in self._running:
                self._finish(self._running.pop(key), "FAIL" if score is None else "COMPLETE", score)
            elif score is not None:
                params = {name: axis.encode(candidate.parameters[name]) for name, axis in self._axes.items()}
                self._study.add_trial(
                    create_trial(params=params, distributions=self._distributions, value=score)
                )

    def _finish(self, number: int, state: str, score: float | None = None) -> None:
        from optuna.trial import TrialState

        self._study.tell(number, score, TrialState[state])


def _new_study(sampler: BaseSampler | None, seed: int) -> Study:
    import optuna

    class AskedStudy(optuna.Study):
        def stop(self) -> None:
            """Exhaustive samplers call this at their end, which Optuna allows only inside `optimize`."""

    storage = optuna.storages.InMemoryStorage()
    sampler = optuna.samplers.TPESampler(seed=seed) if sampler is None else copy.deepcopy(sampler)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every new study
    try:
        name = optuna.create_study(storage=storage, direction="maximize").study_name
    finally:
        optuna.logging.set_verbosity(verbosity)
    return AskedStudy(name, storage, sampler, optuna.pruners.NopPruner())


def _axis(parameter: Parameter) -> _Axis | None:
    """None for a parameter of the user's own with no levels: that one is drawn at random."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(parameter, IntegerRange | FloatRange):
        # Optuna has no stepped log range, and its float steps round differently from ours.
        if parameter.step and (parameter.log or isinstance(parameter, FloatRange)):
            return _Axis(FloatDistribution(0, 1), parameter.to_unit, parameter.from_unit)
        if isinstance(parameter, IntegerRange):
            step = parameter.step or 1
            top = parameter.maximum - (parameter.maximum - parameter.minimum) % step
            return _Axis(IntDistribution(parameter.minimum, top, parameter.log, step), int, int)
        return _Axis(FloatDistribution(parameter.minimum, parameter.maximum, parameter.log), float, float)
    levels = levels_of(parameter)
    if levels is None:
        return None
    # Optuna takes only plain values, so it gets each choice's position.
    choices = parameter if isinstance(parameter, Categorical) else Categorical(levels)
    positions = CategoricalDistribution(range(len(choices.levels())))
    return _Axis(positions, choices.index, choices.levels().__getitem__)
