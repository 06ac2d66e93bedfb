"""A search space as a grid of integer points, and the features that the models see."""

import math
import random
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from tunarag.checks import is_number
from tunarag.domain import Candidate
from tunarag.search.adaptive.arrays import Floats, Ints
from tunarag.search.parameters import Categorical, FloatRange, IntegerRange, Parameter, choice_key, levels_of
from tunarag.search.space import SearchSpace

Point = tuple[int, ...]

_RANGE_LEVELS = 1025
_CUSTOM_DRAWS = 256
_CUSTOM_CHOICES = 64
_SEGMENTS = 5
_SWEEP = 50_000
_SWEEP_DRAWS = 1000


class Axis:
    """One parameter's values. The models may stretch each segment of an ordered axis, or each choice."""

    def __init__(self, name: str, parameter: Any) -> None:
        self.name = name
        self._parameter = parameter
        self.values: list[Any] = []
        self._levels: dict[Hashable, int] = {}
        self._levels_by_identity: dict[int, int] = {}
        self._is_range = isinstance(parameter, IntegerRange | FloatRange)
        offered = _values_of(parameter)
        numeric = all(is_number(value) for value in offered)
        for value in sorted(offered) if numeric else offered:
            self._register(value)
        self.size = len(self.values)
        self.ordered = numeric or self.size <= 2
        self.width = max(1, min(self.size - 1, _SEGMENTS)) if self.ordered else self.size
        self._units = np.linspace(0, 1, self.size)
        if self._is_range and self.size > 1:
            self._units = np.array([parameter.to_unit(value) for value in self.values])
            self._span = self._units[0], self._units[-1]
            self._units = np.interp(self._units, self._span, (0, 1))
        self.features = self._features(self._units) if self.ordered else np.eye(self.size) / 2

    def level(self, value: Any) -> int:
        """A value from outside the grid, such as a default, becomes a level that is never drawn."""
        level = self._levels_by_identity.get(id(value))
        if level is None:
            level = self._register(value)
        if level == len(self.features):
            self.features = np.vstack([self.features, self._features_off_grid(value)])
        return level

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        if self.size <= 2 * _SEGMENTS or not self.ordered:
            return rng.integers(self.size, size=count)
        return self._nearest(rng.random(count))

    def move(self, levels: Ints, rng: np.random.Generator) -> Ints:
        """Other levels: any choice, or a step of any size along an ordered axis."""
        count = len(levels)
        if self.size <= _SEGMENTS or not self.ordered:
            return (levels + rng.integers(1, max(self.size, 2), size=count)) % self.size
        steps = rng.normal(size=count) * rng.choice([0.05, 0.2, 0.5], size=count)
        moved = self._nearest(self.features[levels].sum(axis=1) + steps)
        return np.where(moved == levels, np.clip(moved + np.where(steps > 0, 1, -1), 0, self.size - 1), moved)

    def _nearest(self, units: Floats) -> Ints:
        return np.searchsorted((self._units[1:] + self._units[:-1]) / 2, units)

    def _register(self, value: Any) -> int:
        level = self._levels.setdefault(choice_key(value), len(self.values))
        if level == len(self.values):
            self.values.append(value)
            self._levels_by_identity[id(value)] = level
        return level

    def _features(self, units: Floats) -> Floats:
        return np.clip(units[:, None] * self.width - np.arange(self.width), 0, 1) / self.width

    def _features_off_grid(self, value: Any) -> Floats:
        grid = self.values[: self.size]
        if self._is_range and self.size > 1:
            unit = np.interp(self._parameter.to_unit(value), self._span, (0, 1))
        elif all(map(is_number, [value, *grid])):
            unit = np.interp(value, grid, self._units)
        else:
            return np.asarray(self.features[: self.size].mean(axis=0, keepdims=True))
        return self._features(np.array([unit]))


class Grid:
    def __init__(self, space: SearchSpace) -> None:
        self._space = space
        self.axes = [Axis(name, parameter) for name, parameter in space.parameters.items()]
        self.owners = np.repeat(np.arange(len(self.axes)), [axis.width for axis in self.axes])
        """The axis of each feature."""
        merged = np.array([axis.ordered for axis in self.axes])[self.owners]
        self.starts = np.flatnonzero(~merged | (np.diff(self.owners, prepend=-1) > 0))
        """The first feature of each coordinate: there is one for an ordered axis, and one for each choice."""

    def point(self, candidate: Candidate) -> Point:
        return tuple(axis.level(candidate.parameters[axis.name]) for axis in self.axes)

    def candidate(self, point: Point) -> Candidate:
        return Candidate(self._parameters(point))

    def features(self, points: Ints) -> Floats:
        return np.hstack([axis.features[points[:, index]] for index, axis in enumerate(self.axes)])

    def coordinates(self, features: Floats, stretch: Floats) -> Floats:
        coordinates: Floats = np.add.reduceat(features * stretch, self.starts, axis=1)
        return coordinates

    def allows(self, point: Point) -> bool:
        return not self._space.constraints or self._space.allows(self._parameters(point))

    def draw(self, count: int, rng: np.random.Generator) -> Ints:
        """Random points, which may break a constraint."""
        return np.column_stack([axis.draw(count, rng) for axis in self.axes])

    def neighbours(self, points: Ints, rng: np.random.Generator) -> Ints:
        """Each point with one or more parameters changed. They may break a constraint."""
        count, dimensions = points.shape
        changed = rng.random(points.shape) < 0.6 / dimensions
        changed[np.arange(count), rng.integers(dimensions, size=count)] = True
        moved = np.column_stack([axis.move(points[:, index], rng) for index, axis in enumerate(self.axes)])
        return np.where(changed, moved, points)

    def sweep(self, rng: np.random.Generator) -> Iterator[Point]:
        """Allowed points in random order: all of a small grid, many of a large one."""
        sizes = [axis.size for axis in self.axes]
        if math.prod(sizes) <= _SWEEP:
            points = np.column_stack(np.unravel_index(rng.permutation(math.prod(sizes)), sizes))
            yield from filter(self.allows, (tuple(point.tolist()) for point in points))
            return
        generator = random.Random(int(rng.integers(2**63)))
        for _ in range(_SWEEP_DRAWS):
            point = tuple(self.draw(1, rng)[0].tolist())
            # The space knows how to reach corners that tight constraints leave.
            yield point if self.allows(point) else self.point(self._space.sample(generator))

    def _parameters(self, point: Point) -> dict[str, Any]:
        return {axis.name: axis.values[level] for axis, level in zip(self.axes, point, strict=True)}


def _values_of(parameter: Parameter) -> list[Any]:
    levels = levels_of(parameter)
    if levels is not None and (len(levels) <= _RANGE_LEVELS or isinstance(parameter, Categorical)):
        return list(levels)
    if isinstance(parameter, IntegerRange | FloatRange):
        return [parameter.from_unit(unit) for unit in np.linspace(0, 1, _RANGE_LEVELS).tolist()]
    rng = random.Random(0)  # as in SearchSpace.restore, so that a resume finds these values again
    drawn = [parameter.sample(rng) for _ in range(_CUSTOM_DRAWS)]
    if all(map(is_number, drawn)):
        return drawn
    return list({choice_key(value): value for value in drawn}.values())[:_CUSTOM_CHOICES]
