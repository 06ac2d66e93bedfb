"""How candidates' scores on one example stray from their true means, together.

An example is easy or hard for all (`common`), suits similar candidates alike (`shared`, fading with
distance), and adds something of its own to each call (`own`).
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from tunarag.search.adaptive.arrays import Floats, Ints
from tunarag.search.adaptive.grid import Grid

_MAX_PAIRS = 4000
_FLOOR = 1e-4
PAIR_WEIGHT = 0.25
OFF = 0.3
OWN = 0.01
TF = 0.05


@dataclass(frozen=True, slots=True)
class Noise:
    common: float
    shared: float
    own: float
    stretch: Floats
    """How fast the shared part fades along each feature."""

    def between(self, left: Floats, right: Floats) -> Floats:
        """The shared covariance of two sets of coordinates."""
        return self.shared * np.exp(-cdist(left, right, "cityblock"))


def fit_noise(grid: Grid, features: Floats, trials: Ints, examples: Ints, scores: Floats) -> Noise:
    """Fits the variance of paired differences, which needs no knowledge of the true means."""
    shape = (len(features), int(examples.max()) + 1)
    seen = csr_array((np.ones(len(scores)), (trials, examples)), shape=shape)
    values = csr_array((scores, (trials, examples)), shape=shape)
    counts = (seen @ seen.T).toarray()
    left, right = np.nonzero(np.triu(counts > 1, 1))
    kept = np.argsort(-counts[left, right], kind="stable")[:_MAX_PAIRS]
    left, right = left[kept], right[kept]
    sums, squares = (values @ seen.T).toarray(), ((values * values) @ seen.T).toarray()
    spread = (squares + squares.T - 2 * (values @ values.T).toarray())[left, right]
    spread -= (sums - sums.T)[left, right] ** 2 / counts[left, right]
    freedom = counts[left, right] - 1
    halves = np.maximum(spread / freedom / 2, 0) + _FLOOR
    shared, own, stretch = _fit_variogram(grid, np.abs(features[left] - features[right]), halves, freedom)

    within = counts.diagonal() > 0
    scatter = (squares.diagonal() - sums.diagonal() ** 2 / np.maximum(counts.diagonal(), 1)).sum()
    total = (scatter + 1) / (len(scores) - within.sum() + 1)
    return Noise(
        max(total - shared - own, 0.1 * total), shared, own + OWN * shared, stretch + TF * stretch.mean()
    )


def _fit_variogram(grid: Grid, gaps: Floats, halves: Floats, freedom: Floats) -> tuple[float, float, Floats]:
    owners, axes = grid.owners, len(grid.axes)
    weights = freedom * PAIR_WEIGHT
    typical = (weights @ halves + 0.5) / (weights.sum() + 1)
    # In logs: the two variances, then a rate for all features, a factor for each axis and one for each feature.
    centre = np.r_[np.log([1.3 * typical, 0.1 * typical, 3 / axes]), np.zeros(axes + len(owners))]
    width = np.r_[0.5, 1.5, 1.0, np.full(axes, 1.0), np.full(len(owners), 0.5)]

    halves = halves + OFF * typical

    def unpack(standard: Floats) -> tuple[float, float, Floats]:
        logs = centre + width * standard
        return np.exp(logs[0]), np.exp(logs[1]), np.exp(logs[2] + logs[3 + owners] + logs[3 + axes :])

    def loss(standard: Floats) -> tuple[float, Floats]:
        shared, own, stretch = unpack(standard)
        alike = np.exp(-gaps @ stretch)
        expected = own + shared * (1 - alike) + OFF * typical
        slope = weights * (1 - halves / expected) / expected
        by_feature = shared * (slope * alike) @ gaps * stretch
        gradient = np.concatenate(
            [
                [shared * slope @ (1 - alike), own * slope.sum(), by_feature.sum()],
                np.bincount(owners, by_feature),
                by_feature,
            ]
        )
        misfit = weights @ (np.log(expected) + halves / expected)
        return misfit + standard @ standard / 2, gradient * width + standard

    start = np.zeros(len(centre))
    bounds = [(-5.0, 5.0)] * len(start)
    return unpack(
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25}).x
    )
