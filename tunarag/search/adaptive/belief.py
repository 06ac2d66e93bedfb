"""What the scores so far say about every candidate's mean on the whole dataset."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tunarag.contracts import Estimate
from tunarag.search.adaptive.arrays import Floats, Ints, inverse_root, invert
from tunarag.search.adaptive.grid import Grid
from tunarag.search.adaptive.ledger import Ledger, Trial
from tunarag.search.adaptive.noise import fit_noise, texture_of
from tunarag.search.adaptive.quality import REFIT_GROWTH, fit_quality

_KEPT = 300
_CROWDED = 400


class Belief:
    """Works in standard scores. It models a bounded number of trials, so a step's cost is bounded too."""

    def __init__(self, grid: Grid, ledger: Ledger, examples: int) -> None:
        self._grid, self._ledger, self._examples = grid, ledger, examples
        self._fitted_at = 0
        self._miss = np.inf
        self._places: dict[int, int] = {}
        self.retired: set[int] = set()
        """Trials that had too few and too poor scores to keep their place in the model."""

    def update(self) -> None:
        """Reads new outcomes. The other methods need it to have read a score."""
        ledger = self._ledger
        if not ledger.changed:
            return
        arrived = {number for example in ledger.changed for number in ledger.scores[example]}
        arrived -= self._places.keys() | self.retired
        refit = ledger.counted >= REFIT_GROWTH * self._fitted_at
        revalued = ledger.miss != self._miss and any(trial.misses for trial in ledger.trials)
        if refit or revalued or len(self._places) + len(arrived) > _CROWDED:
            self._rebuild(refit)
        else:
            self._admit(sorted(arrived))
            self._read(ledger.changed)
        ledger.changed.clear()
        means, errors = self._summary()
        prior = self._quality.between(self._smooth, self._smooth) + self._quality.rough * self._texture
        self._root = inverse_root(prior + errors)
        self._surprise = means @ self._root

    def predict(self, points: Ints) -> tuple[Floats, Floats]:
        """Means and their standard errors."""
        smooth, rough = self._locate(points)
        known = self._explained(smooth, rough)
        variance = self._prior(smooth[:1], smooth[:1], np.ones((1, 1)))[0] - (known**2).sum(axis=1)
        return known @ self._surprise, np.sqrt(np.maximum(variance, 1e-12))

    def joint(self, points: Ints) -> tuple[Floats, Floats]:
        """The covariance of these points' means, and that of their scores on a new example."""
        smooth, rough = self._locate(points)
        known, texture = self._explained(smooth, rough), texture_of(rough, rough)
        return self._prior(smooth, smooth, texture) - known @ known.T, self._noise.covariance(texture)

    def estimates(self) -> list[Estimate]:
        """In the objective's own units, for each trial with a score."""
        scored = {number: trial for number, trial in enumerate(self._ledger.trials) if trial.score.count}
        means, errors = self.predict(np.array([trial.point for trial in scored.values()]))
        estimates = []
        for (number, trial), mean, variance in zip(scored.items(), means, errors**2, strict=True):
            if number in self.retired:
                mean, variance = self._marked_down(trial, mean, variance)
            # The dataset is itself a sample of the questions to come.
            error = self._scale * math.sqrt(variance + self._noise.shared / self._examples)
            estimates.append(Estimate(trial.candidate, float(self._centre + self._scale * mean), error))
        return estimates

    def _marked_down(self, trial: Trial, mean: float, variance: float) -> tuple[float, float]:
        """A retired trial's own scores are outside the model. They may lower its estimate, never raise it."""
        ran, noise = trial.score.count + trial.misses, self._noise
        own = self._standard((trial.score.count * trial.score.mean + trial.misses * self._ledger.miss) / ran)
        shortfall = max(mean - own, 0)
        variance += shortfall**2
        trust = variance / (variance + (noise.common + noise.shared + noise.own) / ran)
        return mean - trust * shortfall, (1 - trust) * variance

    def _prior(self, left: Floats, right: Floats, texture: Floats) -> Floats:
        # The target is the mean over this dataset, so each example's share of the noise is part of it.
        rough = self._quality.rough + self._noise.shared / self._examples
        return self._quality.between(left, right) + rough * texture

    def _explained(self, smooth: Floats, rough: Floats) -> Floats:
        return self._prior(smooth, self._smooth, texture_of(rough, self._rough)) @ self._root

    def _locate(self, points: Ints) -> tuple[Floats, Floats]:
        features = self._grid.features(points)
        smooth = self._grid.coordinates(features, self._quality.stretch)
        return smooth, self._grid.coordinates(features, self._noise.stretch)

    def _rebuild(self, refit: bool) -> None:
        ledger, grid = self._ledger, self._grid
        self._places = {number: place for place, number in enumerate(self._worth_modelling())}
        self._points = np.array([ledger.trials[number].point for number in self._places])
        self._miss = ledger.miss
        features = grid.features(self._points)
        if refit:
            self._fitted_at = ledger.counted
            self._centre = ledger.overall.mean
            self._scale = float(np.sqrt(ledger.overall.squares / ledger.overall.count)) or 1.0
            rows = [(example, *seen) for example in ledger.scores for seen in self._seen_on(example)]
            examples, places, scores = map(np.array, zip(*rows, strict=True))
            self._noise = fit_noise(grid, features, places, examples, scores)
        self._rough = grid.coordinates(features, self._noise.stretch)
        self._texture = texture_of(self._rough, self._rough)
        self._precision = np.zeros_like(self._texture)
        self._evidence = np.zeros(len(features))
        self._counted: dict[int, list[tuple[int, float]]] = {}
        self._read(ledger.scores)
        if refit:
            means, errors = self._summary()
            hint = self._noise.stretch
            self._quality = fit_quality(grid, features, means, errors, texture=self._texture, hint=hint)
        self._smooth = grid.coordinates(features, self._quality.stretch)

    def _worth_modelling(self) -> list[int]:
        """The most run trials, the best, and a spread of the rest, so that poor regions stay known."""
        trials, third = self._ledger.trials, _KEPT // 3
        seen = [number for number, trial in enumerate(trials) if trial.score.count or trial.misses]
        seen.sort(key=lambda number: -trials[number].score.count)
        rest = sorted(seen[third:], key=lambda n: (not trials[n].score.count, -trials[n].score.mean))
        poor = rest[third:]
        kept = {*seen[:third], *rest[:third], *(poor[len(poor) * i // third] for i in range(third) if poor)}
        self.retired = set(poor) - kept
        return sorted(kept)

    def _admit(self, numbers: list[int]) -> None:
        if not numbers:
            return
        self._places.update({number: len(self._places) + offset for offset, number in enumerate(numbers)})
        self._points = np.vstack([self._points, [self._ledger.trials[number].point for number in numbers]])
        self._smooth, self._rough = self._locate(self._points)
        self._texture = texture_of(self._rough, self._rough)
        self._precision = np.pad(self._precision, (0, len(numbers)))
        self._evidence = np.pad(self._evidence, (0, len(numbers)))

    def _read(self, examples: Iterable[int]) -> None:
        """Replaces these examples' evidence. Those run by the same trials share one matrix inversion."""
        groups: defaultdict[tuple[tuple[int, ...], int], list[tuple[float, ...]]] = defaultdict(list)
        for example in examples:
            before, self._counted[example] = self._counted.get(example), self._seen_on(example)
            for sign, seen in (-1, before), (1, self._counted[example]):
                if seen:
                    places, scores = zip(*seen, strict=True)
                    groups[places, sign].append(scores)
        for (places, sign), rows in groups.items():
            index = np.array(places)
            square = index[:, None], index
            inverse = sign * invert(self._noise.covariance(self._texture[square]))[0]
            self._precision[square] += len(rows) * inverse
            self._evidence[index] += inverse @ np.sum(rows, axis=0)

    def _seen_on(self, example: int) -> list[tuple[int, float]]:
        """The place and standard score of each modelled trial that ran this example."""
        places, scores = self._places, self._ledger.scores[example]
        return sorted((places[n], self._standard(score)) for n, score in scores.items() if n in places)

    def _summary(self) -> tuple[Floats, Floats]:
        """Each modelled trial's mean with the examples' effects taken out, and the covariance of these."""
        errors = invert(self._precision)[0]
        return errors @ self._evidence, errors

    def _standard(self, score: float | None) -> float:
        return ((self._miss if score is None else score) - self._centre) / self._scale
