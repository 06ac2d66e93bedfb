"""The prior on true mean scores: a Gaussian process over candidates."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from tunarag.search.adaptive.arrays import Floats, invert
from tunarag.search.adaptive.grid import Grid

_LEVEL = 1.0  # the variance of the overall level, in units of the scores' own


@dataclass(frozen=True, slots=True)
class Quality:
    variance: float
    stretch: Floats

    def between(self, left: Floats, right: Floats) -> Floats:
        return _LEVEL + self.variance * np.exp(-cdist(left, right, "sqeuclidean") / 2)


def fit_quality(grid: Grid, features: Floats, means: Floats, errors: Floats, hint: Floats) -> Quality:
    """`means` are seen with covariance `errors`. What `hint` stretches most is expected to matter most."""
    owners, axes = grid.owners, len(grid.axes)
    expected = ((hint / hint.mean() + 0.3) / 1.3) ** 0.6 * np.sqrt(2 / axes)
    base = grid.coordinates(features, expected)
    column_owners = owners[np.flatnonzero(np.diff(grid.columns, prepend=-1))]
    centre = np.r_[np.log(0.15), np.zeros(1 + axes)]
    width = np.r_[1.5, 0.5, np.full(axes, 0.7)]

    def loss(standard: Floats) -> tuple[float, Floats]:
        logs = centre + width * standard
        variance, places = np.exp(logs[0]), base * np.exp(logs[1] + logs[2 + column_owners])
        prior = variance * np.exp(-cdist(places, places, "sqeuclidean") / 2)
        inverse, log_determinant = invert(prior + _LEVEL + errors)
        weights = inverse @ means
        slope = (inverse - np.outer(weights, weights)) / 2
        pull = -slope * prior
        by_column = 2 * (pull.sum(axis=1) @ places**2 - (places * (pull @ places)).sum(axis=0))
        gradient = np.r_[(slope * prior).sum(), by_column.sum(), np.bincount(column_owners, by_column)]
        return (weights @ means + log_determinant + standard @ standard) / 2, gradient * width + standard

    start = np.zeros(len(centre))
    bounds = [(-5.0, 5.0)] * len(start)
    options = {"maxiter": 12, "ftol": 1e-3}
    logs = (
        centre + width * minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    )
    return Quality(np.exp(logs[0]), expected * np.exp(logs[1] + logs[2 + owners]))
