"""The shuffled dataset, cut into blocks on which candidates are compared."""

from collections import Counter

import numpy as np

_BLOCK = 8
_SMALL_BLOCK = 4
_SMALL_UNTIL = 120


class Blocks:
    """Blocks start small, for a wide first look, and grow, so that a long study plans in fewer pieces."""

    def __init__(self, examples: int, rng: np.random.Generator) -> None:
        order: list[int] = rng.permutation(examples).tolist()
        self.examples: list[list[int]] = []
        self._block_of = [0] * examples
        start = 0
        while start < examples:
            size = _SMALL_BLOCK if start < _SMALL_UNTIL else max(_BLOCK, start // 100)
            for example in order[start : start + size]:
                self._block_of[example] = len(self.examples)
            self.examples.append(order[start : start + size])
            start += size
        self.members: dict[int, list[int]] = {}
        """For each block in use, the trials that have taken all of it, in order."""
        self.pending: Counter[tuple[int, int]] = Counter()
        """By block and trial, how many outcomes are still to come."""
        self._taken: Counter[tuple[int, int]] = Counter()
        self._fresh = 0

    def fresh(self) -> int | None:
        """The first block that no trial has finished taking."""
        while self._fresh in self.members:
            self._fresh += 1
        return self._fresh if self._fresh < len(self.examples) else None

    def is_taken(self, block: int, trial: int) -> bool:
        return self._taken[block, trial] == len(self.examples[block])

    def take(self, trial: int, example: int) -> None:
        block = self._block_of[example]
        self._taken[block, trial] += 1
        self.pending[block, trial] += 1
        if self.is_taken(block, trial):
            self.members.setdefault(block, []).append(trial)

    def finish(self, trial: int, example: int) -> None:
        key = self._block_of[example], trial
        self.pending[key] -= 1
        if not self.pending[key]:
            del self.pending[key]
