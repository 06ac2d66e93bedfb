"""Which parameters mattered: an additive model of the trials' scores, shrunk where the data is thin."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunarag.analysis.intervals import Floats, critical_value
from tunarag.analysis.scoring import Scores
from tunarag.analysis.table import Indexes
from tunarag.checks import is_number

_BINS = 6
_SWEEPS = 25
_CLEAR = 0.02  # two-sided, so one parameter in a hundred seems clear by chance


@dataclass(frozen=True, slots=True)
class LevelEffect:
    """`effect` is the score at this value less the average, other parameters being equal."""

    value: Any
    upto: Any
    """The end of a range of numbers that starts at `value`, or `None` for a single value."""
    effect: float
    error: float
    trials: int


@dataclass(frozen=True, slots=True)
class ParameterEffect:
    """`importance` is its share of the differences between trials that parameters explain."""

    name: str
    importance: float
    clear: bool
    """Whether its effect is beyond noise."""
    levels: tuple[LevelEffect, ...]


class _Factor:
    """One parameter's levels, and the current fit of their effects."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.level, self.ends = _levels(values)
        zeros: Floats = np.zeros(len(self.ends))
        self.effects = self.means = self.weights = zeros
        self.freedom = self.evidence = 0.0

    def refit(self, residuals: Floats, weights: Floats) -> Floats:
        """Shrinks by the method of moments, and returns the new residuals."""
        partial = residuals + self.effects[self.level]
        self.weights = np.bincount(self.level, weights).astype(float)
        total = self.weights.sum()
        means = np.bincount(self.level, weights * partial) / self.weights
        self.means = means - means @ self.weights / total
        self.evidence = float(self.means**2 @ self.weights)
        excess = max(self.evidence - (len(self.ends) - 1), 0.0)
        between = excess / max(total - self.weights @ self.weights / total, total * 1e-12)
        trust = between / (between + 1 / self.weights)
        self.effects = trust * self.means
        self.freedom = float(trust.mean()) * (len(self.ends) - 1)
        left: Floats = partial - self.effects[self.level]
        return left


class _Trials:
    """Each trial's mean, with the difficulty of its examples taken out. Scores are in units of `scale`."""

    def __init__(self, scores: Sequence[Scores]) -> None:
        self._counts = counts = np.array([len(found.examples) for found in scores])
        self._trial = trial = np.repeat(np.arange(len(scores)), counts)
        examples = np.concatenate([found.examples for found in scores])
        _, self._example, self._runs = np.unique(examples, return_inverse=True, return_counts=True)
        values = np.concatenate([found.by_term.sum(axis=0) for found in scores])
        self.scale = float(np.abs(values).max()) or 1.0
        self._values = values = values / self.scale
        self._plain = self.means = np.bincount(trial, values) / counts
        within = float(((values - self._plain[trial]) ** 2).sum()) / max(len(values) - len(scores), 1)
        noise, self._prior = within, 0.0
        if (freedom := len(values) - len(scores) - len(self._runs) + 1) > 0:
            for _ in range(_SWEEPS):
                difficulty = self.refit(self.means)
            noise = float(((values - self.means[trial] - difficulty) ** 2).sum()) / freedom
        # Where trials overlap little, errors add up along the chain that links them. A prior holds them in.
        self._prior = noise / max(within - noise, 1e-9)
        self.means = self._plain
        self.noise = noise / counts
        """The variance of each mean."""

    def refit(self, beliefs: Floats) -> Floats:
        """From what each trial is believed to score. Returns the difficulty of each sample's example."""
        surprise = np.bincount(self._example, self._values - beliefs[self._trial])
        difficulty: Floats = (surprise / (self._runs + self._prior))[self._example]
        self.means = self._plain - np.bincount(self._trial, difficulty) / self._counts
        return difficulty


def parameter_effects(
    parameters: Mapping[int, Mapping[str, Any]], scores: Mapping[int, Scores]
) -> tuple[ParameterEffect, ...]:
    """For each parameter that took several values, the most important first."""
    names = sorted({name for trial in scores for name in parameters[trial]})
    factors = {name: _Factor([parameters[trial].get(name) for trial in scores]) for name in names}
    factors = {name: factor for name, factor in factors.items() if len(factor.ends) > 1}
    if not factors:
        return ()
    trials = _Trials(list(scores.values()))
    fitted, misfit = np.full(len(scores), trials.means.mean()), float(trials.means.var())
    for _ in range(_SWEEPS):
        weights = 1 / (trials.noise + misfit + 1e-12)
        trials.refit(trials.means - trials.noise * weights * (trials.means - fitted))
        residuals = trials.means - sum(factor.effects[factor.level] for factor in factors.values())
        residuals -= residuals @ weights / weights.sum()
        for factor in factors.values():
            residuals = factor.refit(residuals, weights)
        fitted = trials.means - residuals
        freedom = max(len(scores) - 1 - sum(factor.freedom for factor in factors.values()), 0.5)
        # What an additive model leaves out, such as interactions, counts as further noise.
        excess = float(residuals**2 @ weights) / freedom - 1
        misfit = max(misfit + excess / float(weights.mean()), 0.0)
    sizes = {name: float(factor.effects[factor.level].var()) for name, factor in factors.items()}
    effects = [
        ParameterEffect(
            name,
            sizes[name] / (sum(sizes.values()) or 1.0),
            _is_clear(factor),
            _level_effects(factor, trials.scale),
        )
        for name, factor in factors.items()
    ]
    return tuple(sorted(effects, key=lambda effect: -effect.importance))


def value_label(value: Any) -> str:
    """Equal for equal stored values."""
    return json.dumps(value, sort_keys=True)


def _levels(values: Sequence[Any]) -> tuple[Indexes, list[tuple[Any, Any]]]:
    """Each trial's level, and each level's first and last value. Many numbers are grouped into ranges."""
    if all(is_number(value) for value in values):
        distinct = sorted(set(values))
        size = 1 if len(distinct) <= 2 * _BINS else math.ceil(len(distinct) / _BINS)
        groups = [distinct[start : start + size] for start in range(0, len(distinct), size)]
        place = {value: index // size for index, value in enumerate(distinct)}
        ends = [(group[0], group[-1] if len(group) > 1 else None) for group in groups]
        return np.array([place[value] for value in values]), ends
    labels = [value_label(value) for value in values]
    _, firsts, level = np.unique(np.array(labels, dtype=object), return_index=True, return_inverse=True)
    return level, [(values[first], None) for first in firsts]


def _is_clear(factor: _Factor) -> bool:
    """A chi-squared test, by Wilson and Hilferty's approximation."""
    freedom = len(factor.ends) - 1
    variance = 2 / (9 * freedom)
    return factor.evidence > freedom * (1 - variance + critical_value(_CLEAR) * math.sqrt(variance)) ** 3


def _level_effects(factor: _Factor, scale: float) -> tuple[LevelEffect, ...]:
    errors = np.sqrt(np.maximum(1 / factor.weights - 1 / factor.weights.sum(), 0.0))
    columns = (factor.means * scale).tolist(), (errors * scale).tolist(), np.bincount(factor.level).tolist()
    return tuple(LevelEffect(*ends, *rest) for ends, *rest in zip(factor.ends, *columns, strict=True))
