"""Predictions of what else a candidate does: its cost, its time, and the metrics that have limits."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from tunarag.search.adaptive.arrays import Floats, Ints, invert
from tunarag.search.adaptive.grid import Grid
from tunarag.search.adaptive.ledger import Ledger, Tally, Trial
from tunarag.search.adaptive.quality import REFIT_GROWTH, fit_quality

_MAX_TRIALS = 200


class Gauge:
    """A Gaussian process on trials' means. Its scale is like a log, since costs multiply, but takes zero."""

    def __init__(self, grid: Grid, ledger: Ledger, tally_of: Callable[[Trial], Tally]) -> None:
        self._grid, self._ledger, self._tally_of = grid, ledger, tally_of
        self._fitted_at = 0

    def update(self) -> bool:
        """Whether anything has been measured."""
        trials = [trial for trial in reversed(self._ledger.trials) if self._tally_of(trial).count]
        if not trials:
            return False
        trials = sorted(trials, key=lambda trial: -self._tally_of(trial).count)[:_MAX_TRIALS]
        tallies = map(self._tally_of, trials)
        counts, means, squares = np.array([(each.count, each.mean, each.squares) for each in tallies]).T
        features = self._grid.features(np.array([trial.point for trial in trials]))
        refit = self._ledger.recorded >= REFIT_GROWTH * self._fitted_at
        if refit:
            self._knee = float(np.abs(means).mean()) / 10 or 1.0
            bent = np.arcsinh(means / self._knee)
            self._centre, self._scale = bent.mean(), max(3 * bent.std(), 0.5)
        squares /= (self._knee**2 + means**2) * self._scale**2
        pooled = (squares.sum() + 0.01) / ((counts - 1).sum() + 1)
        errors = np.diag((squares + 4 * pooled) / (counts + 3) / counts + 1e-6)
        values = self.reading(means)
        if refit:
            self._fitted_at = self._ledger.recorded
            alone, hint = np.eye(len(trials)), np.ones(features.shape[1])
            self._prior = fit_quality(self._grid, features, values, errors, texture=alone, hint=hint)
        self._known = self._grid.coordinates(features, self._prior.stretch)
        self._inverse = invert(self._covariance(self._known, self._known) + errors)[0]
        self._weights = self._inverse @ values
        return True

    def predict(self, points: Ints) -> tuple[Floats, Floats]:
        """Readings and their standard errors."""
        places = self._grid.coordinates(self._grid.features(points), self._prior.stretch)
        cross = self._covariance(places, self._known)
        variance = self._covariance(places[:1], places[:1])[0] - ((cross @ self._inverse) * cross).sum(axis=1)
        return cross @ self._weights, np.sqrt(np.maximum(variance, 0))

    def reading(self, amounts: Floats) -> Floats:
        readings: Floats = (np.arcsinh(amounts / self._knee) - self._centre) / self._scale
        return readings

    def amounts(self, points: Ints) -> Floats:
        amounts: Floats = self._knee * np.sinh(self.predict(points)[0] * self._scale + self._centre)
        return amounts

    def _covariance(self, left: Floats, right: Floats) -> Floats:
        covariance: Floats = self._prior.between(left, right) + self._prior.rough * (cdist(left, right) == 0)
        return covariance
