"""What running a candidate on a block of examples would reveal about which candidate is best."""

import copy

import numpy as np
from scipy.linalg import lapack

from tunarag.search.adaptive.arrays import Floats, Ints


class Design:
    """The uncertainty about some candidates' means, narrowed by work whose scores are still to come.

    Candidates are positions in the two matrices, contenders first. A block's `members` are those that have
    run it: the more like a newcomer they are, the less of its score is the luck of the examples.
    """

    def __init__(self, covariance: Floats, scatter: Floats, *, contenders: int) -> None:
        self._covariance, self._scatter, self._contenders = covariance, scatter, contenders
        self._gaps = np.zeros((0, len(covariance)))

    def fork(self) -> "Design":
        return copy.copy(self)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Plausible errors in the contenders' means, one set a row."""
        # With pivots, since near twins make the matrix singular to within rounding.
        factor, pivots, rank, _ = lapack.dpstrf(self._covariance[: self._contenders, : self._contenders])
        errors: Floats = rng.standard_normal((count, rank)) @ np.triu(factor)[:rank, np.argsort(pivots)]
        return errors

    def aim(self, winners: Ints, runners_up: Ints) -> None:
        """Makes the gaps within these pairs the thing to learn."""
        self._gaps = self._covariance[winners] - self._covariance[runners_up]

    def gains(self, members: list[int], examples: int) -> Floats:
        """For each contender, how much variance it would take out of the gaps, per sample."""
        among = self._contenders
        weights, noise = self._forecast(members, slice(among))
        rows = self._covariance[members]
        doubt = self._covariance.diagonal()[:among] + (
            weights * (rows[:, members] @ weights - 2 * rows[:, :among])
        ).sum(axis=0)
        news = self._gaps[:, :among] - self._gaps[:, members] @ weights
        gains: Floats = np.einsum("ij,ij->j", news, news) / (examples * np.maximum(doubt, 0) + noise)
        return gains

    def expect(self, candidate: int, members: list[int], examples: int) -> None:
        """Allows for the scores that this candidate will get on the block."""
        weights, noise = self._forecast(members, slice(candidate, candidate + 1))
        involved, contrast = [*members, candidate], np.append(-weights, 1)
        reach = contrast @ self._covariance[involved]
        share = reach / (max(reach[involved] @ contrast, 0) + noise[0] / examples)
        self._covariance = self._covariance - np.outer(reach, share)
        self._gaps = self._gaps - np.outer(self._gaps[:, involved] @ contrast, share)

    def _forecast(self, members: list[int], candidates: slice) -> tuple[Floats, Floats]:
        """The weights that predict each candidate's luck from the members', and the variance left over."""
        rows = self._scatter[members]
        weights = np.asarray(np.linalg.solve(rows[:, members], rows[:, candidates]), np.float64)
        noise = self._scatter.diagonal()[candidates] - (weights * rows[:, candidates]).sum(axis=0)
        return weights, np.maximum(noise, 1e-12)
