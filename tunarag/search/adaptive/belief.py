"""What the scores so far say about every candidate's mean on the whole dataset."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tunarag.search.adaptive.arrays import Floats, Ints, invert
from tunarag.search.adaptive.grid import Grid
from tunarag.search.adaptive.ledger import Ledger
from tunarag.search.adaptive.noise import fit_noise
from tunarag.search.adaptive.quality import fit_quality

MAX_MODELLED = 300
_GROWTH = 4 / 3
ROUGH = 0.008


class Belief:
    """Works in standard scores. It models a bounded number of trials, so a step's cost is bounded too."""

    def __init__(self, grid: Grid, ledger: Ledger, examples: int) -> None:
        self._grid, self._ledger, self._examples = grid, ledger, examples
        self._fitted_at = 0
        self._miss = np.inf
        self._places: dict[int, int] = {}
        self.retired: set[int] = set()

    def update(self) -> None:
        """Reads new outcomes. There must be at least one score."""
        ledger = self._ledger
        if not ledger.changed:
            return
        arrived = {number for example in ledger.changed for number in ledger.scores[example]}
        arrived -= self._places.keys() | self.retired
        crowded = len(self._places) + len(arrived) > 1.25 * MAX_MODELLED
        stale = ledger.miss != self._miss and any(trial.misses for trial in ledger.trials)
        refit = ledger.recorded >= _GROWTH * self._fitted_at
        if refit or crowded or stale:
            self._rebuild(refit)
        else:
            self._admit(sorted(arrived))
            self._read(ledger.changed)
        ledger.changed.clear()
        means, errors = self._summary()
        prior = self.quality.between(self._smooth, self._smooth)
        self._inverse = invert(prior + ROUGH * self.noise.between(self._rough, self._rough) + errors)[0]
        self._weights = self._inverse @ means

    def predict(self, points: Ints) -> tuple[Floats, Floats]:
        """Means and standard errors."""
        smooth, rough = self._locate(points)
        cross = self._prior(smooth, rough, self._smooth, self._rough)
        alone = self._prior(smooth[:1], rough[:1], smooth[:1], rough[:1])[0, 0]
        variance = alone - ((cross @ self._inverse) * cross).sum(axis=1)
        return cross @ self._weights, np.sqrt(np.maximum(variance, 1e-12))

    def joint(self, points: Ints) -> tuple[Floats, Floats]:
        """The covariance of these points' true means, and that of their scores on a new example."""
        smooth, rough = self._locate(points)
        cross = self._prior(smooth, rough, self._smooth, self._rough)
        return self._prior(smooth, rough, smooth, rough) - cross @ self._inverse @ cross.T, self._scatter(
            rough
        )

    def _prior(self, smooth: Floats, rough: Floats, other_smooth: Floats, other_rough: Floats) -> Floats:
        # The target is the mean over this dataset, so each example's own share of the noise is part of it.
        luck = self.noise.between(rough, other_rough)
        return self.quality.between(smooth, other_smooth) + luck * (ROUGH + 1 / self._examples)

    def _scatter(self, rough: Floats) -> Floats:
        return self.noise.common + self.noise.between(rough, rough) + self.noise.own * np.eye(len(rough))

    def _locate(self, points: Ints) -> tuple[Floats, Floats]:
        grid, features = self._grid, self._grid.features(points)
        return grid.coordinates(features, self.quality.stretch), grid.coordinates(
            features, self.noise.stretch
        )

    def _rebuild(self, refit: bool) -> None:
        ledger, grid = self._ledger, self._grid
        numbers = self._worth_modelling()
        self._places = {number: place for place, number in enumerate(numbers)}
        self._points = np.array([ledger.trials[number].point for number in numbers])
        features = grid.features(self._points)
        if refit:
            self._fitted_at = ledger.recorded
            self.centre = ledger.overall.mean
            self.scale = float(np.sqrt(ledger.overall.squares / ledger.overall.count)) or 1.0
        self._miss = ledger.miss
        if refit:
            rows = [
                (self._places[number], row, self._standard(score))
                for row, scores in enumerate(ledger.scores.values())
                for number, score in scores.items()
                if number in self._places
            ]
            places, examples, scores = map(np.array, zip(*rows, strict=True))
            self.noise = fit_noise(grid, features, places, examples, scores)
        self._rough = grid.coordinates(features, self.noise.stretch)
        self._covariance = self._scatter(self._rough)
        self._precision = np.zeros((len(numbers), len(numbers)))
        self._evidence = np.zeros(len(numbers))
        self._counted: dict[int, tuple[tuple[int, ...], list[float]]] = {}
        self._read(ledger.scores)
        if refit:
            self.quality = fit_quality(grid, features, *self._summary(), self.noise.stretch)
        self._smooth = grid.coordinates(features, self.quality.stretch)

    def _worth_modelling(self) -> list[int]:
        """The trials with the most scores, then those with the best."""
        trials = self._ledger.trials
        seen = [number for number, trial in enumerate(trials) if trial.score.count or trial.misses]
        seen.sort(key=lambda number: -trials[number].score.count)
        half = MAX_MODELLED // 2
        rest = sorted(seen[half:], key=lambda number: (trials[number].misses, -trials[number].score.mean))
        self.retired = set(rest[half:])
        return sorted(seen[:half] + rest[:half])

    def _admit(self, numbers: list[int]) -> None:
        if not numbers:
            return
        self._places.update({number: len(self._places) + offset for offset, number in enumerate(numbers)})
        self._points = np.vstack([self._points, [self._ledger.trials[number].point for number in numbers]])
        self._smooth, self._rough = self._locate(self._points)
        self._covariance = self._scatter(self._rough)
        self._precision = np.pad(self._precision, (0, len(numbers)))
        self._evidence = np.pad(self._evidence, (0, len(numbers)))

    def _read(self, examples: Iterable[int]) -> None:
        """Replaces these examples' evidence. Those run by the same trials share one matrix inversion."""
        groups: defaultdict[tuple[tuple[int, ...], int], list[list[float]]] = defaultdict(list)
        for example in examples:
            if example in self._counted:
                places, values = self._counted[example]
                groups[places, -1].append(values)
            found = sorted(
                (self._places[number], self._standard(score))
                for number, score in self._ledger.scores[example].items()
                if number in self._places
            )
            if found:
                places, values = tuple(place for place, _ in found), [score for _, score in found]
                self._counted[example] = places, values
                groups[places, 1].append(values)
        for (places, sign), rows in groups.items():
            index = np.array(places)
            inverse = sign * np.linalg.inv(self._covariance[index[:, None], index])
            self._precision[index[:, None], index] += len(rows) * inverse
            self._evidence[index] += inverse @ np.sum(rows, axis=0)

    def _summary(self) -> tuple[Floats, Floats]:
        """Each modelled trial's mean with the examples' effects taken out, and the covariance of these."""
        errors = invert(self._precision)[0]
        return errors @ self._evidence, errors

    def _standard(self, score: float | None) -> float:
        return ((self._miss if score is None else score) - self.centre) / self.scale
