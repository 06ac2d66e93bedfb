"""The prior on true means: a Gaussian process over candidates."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from tunarag.search.adaptive.arrays import Floats, invert, most_probable
from tunarag.search.adaptive.grid import Grid

REFIT_GROWTH = 4 / 3
"""A model is fitted again each time its data grows by this factor."""

_LEVEL = 1.0  # the variance of the overall level, in standard scores
_ROUGH = 0.003
_HINT_FLOOR = 0.3  # no hint may rule a parameter out
_HINT_POWER = 0.85
_JUMP = 0.7  # a change of choice crosses its whole axis, which a change of level seldom does


@dataclass(frozen=True, slots=True)
class Quality:
    """A smooth trend, and the variance of a rough part that the trend cannot follow."""

    smooth: float
    rough: float
    stretch: Floats

    def between(self, left: Floats, right: Floats) -> Floats:
        """The trend's covariance for two sets of coordinates."""
        return _LEVEL + self.smooth * _alike(left, right)


def fit_quality(
    grid: Grid, features: Floats, means: Floats, errors: Floats, *, texture: Floats, hint: Floats
) -> Quality:
    """Fits `means`, which are seen with covariance `errors`. `texture` is the rough part's correlation.

    The features with the largest `hint` are expected to matter most.
    """
    owners, axes = grid.owners, len(grid.axes)
    relevance = ((hint / hint.mean() + _HINT_FLOOR) / (1 + _HINT_FLOOR)) ** _HINT_POWER
    jumps = np.array([1 if axis.ordered and axis.size > 2 else _JUMP for axis in grid.axes])
    expected = relevance * jumps[owners] * np.sqrt(2 / axes)
    base, column_owners = grid.coordinates(features, expected), owners[grid.starts]

    def misfit(logs: Floats) -> tuple[float, Floats]:
        places = base * np.exp(logs[2] + logs[3 + column_owners])
        smooth, rough = np.exp(logs[0]) * _alike(places, places), np.exp(logs[1]) * texture
        inverse, log_determinant = invert(_LEVEL + smooth + rough + errors)
        weights = inverse @ means
        slope = (inverse - np.outer(weights, weights)) / 2
        pull = slope * smooth
        by_column = 2 * ((places * (pull @ places)).sum(axis=0) - pull.sum(axis=1) @ places**2)
        overall = [pull.sum(), (slope * rough).sum(), by_column.sum()]
        gradient = np.concatenate([overall, np.bincount(column_owners, by_column)])
        return (float(weights @ means) + log_determinant) / 2, gradient

    # In logs: the two variances, a stretch for all axes, and one for each.
    centre = np.r_[np.log([0.1, _ROUGH]), np.zeros(1 + axes)]
    logs = most_probable(misfit, centre, np.r_[1.2, 1.5, 0.5, np.full(axes, 0.7)], steps=15)
    return Quality(np.exp(logs[0]), np.exp(logs[1]), expected * np.exp(logs[2] + logs[3 + owners]))


def _alike(left: Floats, right: Floats) -> Floats:
    return np.exp(cdist(left, right, "sqeuclidean") / -2)
