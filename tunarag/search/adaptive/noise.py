"""How candidates' scores on one example stray from their true means, together."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from tunarag.search.adaptive.arrays import Floats, Ints, most_probable
from tunarag.search.adaptive.grid import Grid

_MAX_PAIRS = 4000
_PAIR_WEIGHT = 0.25  # pairs share scores, and differences have heavy tails
_MIN_VARIANCE = 1e-4

# Many parameters change few answers. A run of ties must not convince the fit that one changes none, or the
# search would never vary it again. Each of these is a share of a typical value.
_TIE_CUSHION = 0.3
_MIN_OWN = 0.01
_MIN_STRETCH = 0.05


@dataclass(frozen=True, slots=True)
class Noise:
    """Three variances. An example is easy or hard for all (`common`), suits similar candidates alike
    (`shared`), and adds something new to each call (`own`).
    """

    common: float
    shared: float
    own: float
    stretch: Floats
    """How fast the shared part fades along each feature."""

    def covariance(self, texture: Floats) -> Floats:
        return self.common + self.shared * texture + self.own * np.eye(len(texture))


def texture_of(left: Floats, right: Floats) -> Floats:
    """The correlation of the shared part, for two sets of coordinates."""
    return np.exp(-cdist(left, right, "cityblock"))


def fit_noise(grid: Grid, features: Floats, trials: Ints, examples: Ints, scores: Floats) -> Noise:
    """Fits the variance of paired differences, which needs no knowledge of the true means."""
    shape = (len(features), int(examples.max()) + 1)
    seen = csr_array((np.ones(len(scores)), (trials, examples)), shape=shape)
    values = csr_array((scores, (trials, examples)), shape=shape)
    counts, sums = (seen @ seen.T).toarray(), (values @ seen.T).toarray()
    squares, products = ((values * values) @ seen.T).toarray(), (values @ values.T).toarray()

    left, right = np.nonzero(np.triu(counts > 1, 1))
    kept = np.argsort(-counts[left, right], kind="stable")[:_MAX_PAIRS]
    pairs = left[kept], right[kept]
    spread = (squares + squares.T - 2 * products)[pairs] - (sums - sums.T)[pairs] ** 2 / counts[pairs]
    freedom = counts[pairs] - 1
    halves = np.maximum(spread / freedom / 2, 0) + _MIN_VARIANCE
    gaps = np.abs(features[pairs[0]] - features[pairs[1]])
    shared, own, stretch = _fit_variogram(grid, gaps, halves, freedom * _PAIR_WEIGHT)

    scatter = (squares.diagonal() - sums.diagonal() ** 2 / counts.diagonal()).sum()
    total = (scatter + 1) / (len(scores) - len(features) + 1)
    common = max(total - shared - own, total / 10)
    return Noise(common, shared, own + _MIN_OWN * shared, stretch + _MIN_STRETCH * stretch.mean())


def _fit_variogram(grid: Grid, gaps: Floats, halves: Floats, weights: Floats) -> tuple[float, float, Floats]:
    owners, axes = grid.owners, len(grid.axes)
    typical = (weights @ halves + 0.5) / (weights.sum() + 1)
    cushion = _TIE_CUSHION * typical
    observed = halves + cushion

    def unpack(logs: Floats) -> tuple[float, float, Floats]:
        return np.exp(logs[0]), np.exp(logs[1]), np.exp(logs[2] + logs[3 + owners] + logs[3 + axes :])

    def misfit(logs: Floats) -> tuple[float, Floats]:
        shared, own, stretch = unpack(logs)
        alike = np.exp(-(gaps @ stretch))
        expected = own + shared * (1 - alike) + cushion
        slope = weights * (1 - observed / expected) / expected
        by_feature = shared * (slope * alike) @ gaps * stretch
        overall = [shared * slope @ (1 - alike), own * slope.sum(), by_feature.sum()]
        gradient = np.concatenate([overall, np.bincount(owners, by_feature), by_feature])
        return float(weights @ (np.log(expected) + observed / expected - np.log(observed) - 1)), gradient

    # In logs: the two variances, a stretch for all features, one for each axis, and one for each feature.
    centre = np.r_[np.log([1.3 * typical, 0.1 * typical, 3 / axes]), np.zeros(axes + len(owners))]
    width = np.r_[0.5, 1.5, 1.0, np.ones(axes), np.full(len(owners), 0.5)]
    return unpack(most_probable(misfit, centre, width, steps=25))
