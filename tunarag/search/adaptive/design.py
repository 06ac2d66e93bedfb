"""Which candidates to run together, so as to learn most about which one is best."""

import numpy as np

from tunarag.search.adaptive.arrays import Floats, Ints

MODE = "design"


class Design:
    """Beliefs about a shortlist, narrowed by work whose scores are still to come."""

    def __init__(self, covariance: Floats, scatter: Floats) -> None:
        self.covariance, self._scatter = covariance, scatter

    def expect(self, slate: Ints, examples: float) -> None:
        """Allows for these candidates running on the same new examples."""
        cross = self.covariance[slate]
        seen = cross[:, slate] + self._scatter[slate[:, None], slate] / examples
        self.covariance = self.covariance - cross.T @ np.linalg.solve(seen, cross)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Plausible errors in the means, one set a row."""
        size = len(self.covariance)
        jitter = 1e-6 * self.covariance.diagonal().max() + 1e-10
        root = np.linalg.cholesky(self.covariance + jitter * np.eye(size))
        return rng.standard_normal((count, size)) @ root.T

    def choose(self, chances: Floats, prices: Floats, first: int, size: int, examples: int) -> Ints:
        """Adds, one by one, whichever candidate most narrows the gaps between likely winners for its price."""
        likely = np.flatnonzero(chances)
        gaps = (self.covariance[likely] - chances @ self.covariance) * np.sqrt(chances[likely, None])
        seen = self.covariance + self._scatter / examples
        slate, prices = [first], prices.copy()
        while True:
            last = slate[-1]
            prices[last] = np.inf
            if len(slate) == size or np.isinf(prices).all():
                return np.array(slate)
            share = seen[last] / seen[last, last]
            gaps = gaps - np.outer(gaps[:, last], share)
            seen = seen - np.outer(seen[last], share)
            worth = ((gaps**2).sum(axis=0) + 1e-30) / np.maximum(seen.diagonal(), 1e-12) / prices
            slate.append(int(worth.argmax()))
