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
        self.effects = self.means = self.weights = np.zeros(len(self.ends))
        self.freedom = self.evidence = 0.0

    def refit(self, residuals: Floats, weights: Floats) -> Floats:
        """Shrinks by the method of moments, and returns the new residuals."""
        partial = residuals + self.effects[self.level]
        self.weights = np.bincount(self.level, weights)
        total = self.weights.sum()
        means = np.bincount(self.level, weights * partial) / self.weights
        self.means = means - means @ self.weights / total
        self.evidence = float(self.means**2 @ self.weights)
        excess = max(self.evidence - (len(self.ends) - 1), 0.0)
        between = excess / max(total - self.weights @ self.weights / total, total * 1e-12)
        trust = between / (between + 1 / self.weights)
        self.effects = trust * self.means
        self.freedom = float(trust.mean()) * (len(self.ends) - 1)
        return partial - self.effects[self.level]


def parameter_effects(
    parameters: Mapping[int, Mapping[str, Any]], scores: Mapping[int, Scores]
) -> tuple[ParameterEffect, ...]:
    """For each parameter that took several values, the most important first."""
    names = sorted({name for trial in scores for name in parameters[trial]})
    factors = {name: _Factor([parameters[trial].get(name) for trial in scores]) for name in names}
    factors = {name: factor for name, factor in factors.items() if len(factor.ends) > 1}
    if not factors:
        return ()
    means, noise, scale = _trial_means(list(scores.values()))
    residuals, misfit = means, float(means.var())
    for _ in range(_SWEEPS):
        weights = 1 / (noise + misfit + 1e-12)
        residuals = residuals - residuals @ weights / weights.sum()
        for factor in factors.values():
            residuals = factor.refit(residuals, weights)
        freedom = max(len(means) - 1 - sum(factor.freedom for factor in factors.values()), 0.5)
        # What an additive model leaves out, such as interactions, counts as further noise.
        excess = float(residuals**2 @ weights) / freedom - 1
        misfit = max(misfit + excess / float(weights.mean()), 0.0)
    sizes = {name: float(factor.effects[factor.level].var()) for name, factor in factors.items()}
    effects = [
        ParameterEffect(
            name,
            sizes[name] / (sum(sizes.values()) or 1.0),
            _is_clear(factor),
            _level_effects(factor, scale),
        )
        for name, factor in factors.items()
    ]
    return tuple(sorted(effects, key=lambda effect: -effect.importance))


def value_label(value: Any) -> str:
    """Equal for equal stored values."""
    return json.dumps(value, sort_keys=True)


def _trial_means(scores: Sequence[Scores]) -> tuple[Floats, Floats, float]:
    """Each trial's mean with the examples' difficulty taken out, its variance, and the unit of both."""
    counts = np.array([len(found.examples) for found in scores])
    trial = np.repeat(np.arange(len(scores)), counts)
    _, example = np.unique(np.concatenate([found.examples for found in scores]), return_inverse=True)
    values = np.concatenate([found.by_term.sum(axis=0) for found in scores])
    scale = float(np.abs(values).max()) or 1.0
    values, runs = values / scale, np.bincount(example)
    freedom = len(values) - len(scores) - len(runs) + 1
    means = np.bincount(trial, values) / counts
    if freedom < 1:  # the trials share too few examples to tell difficulty from quality
        spread = float(((values - means[trial]) ** 2).sum()) / max(len(values) - len(scores), 1)
        return means, spread / counts, scale
    for _ in range(_SWEEPS):
        difficulty = np.bincount(example, values - means[trial]) / runs
        means, before = np.bincount(trial, values - difficulty[example]) / counts, means
        if np.abs(means - before).max() < 1e-6:
            break
    spread = float(((values - means[trial] - difficulty[example]) ** 2).sum()) / freedom
    return means, spread / counts, scale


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
