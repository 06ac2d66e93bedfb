"""The samples that are planned and not yet started, oldest first."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tunarag.engine.trials import LiveTrial


class Work(NamedTuple):
    trial: LiveTrial
    position: int
    stored_id: str | None = None
    """A sample that has run, and lacks only its scores."""


class Backlog:
    def __init__(self) -> None:
        self.size = 0
        self._unscored: deque[Work] = deque()
        self._unrun: deque[tuple[LiveTrial, Iterator[int]]] = deque()
        self._next: Work | None = None

    def add(self, trial: LiveTrial, positions: Sequence[int]) -> None:
        self._unrun.append((trial, iter(positions)))
        self._count(trial, len(positions))

    def add_unscored(self, work: Work) -> None:
        self._unscored.append(work)
        self._count(work.trial, 1)

    def peek(self) -> Work | None:
        if self._unscored:
            return self._unscored[0]
        while self._next is None and self._unrun:
            trial, positions = self._unrun[0]
            if (position := next(positions, None)) is None:
                self._unrun.popleft()
            else:
                self._next = Work(trial, position)
        return self._next

    def take(self, work: Work) -> None:
        """Removes what `peek` gave."""
        if work.stored_id:
            self._unscored.popleft()
        else:
            self._next = None
        self._count(work.trial, -1)

    def drop(self, trial: LiveTrial) -> None:
        self._unscored = deque(work for work in self._unscored if work.trial is not trial)
        self._unrun = deque(entry for entry in self._unrun if entry[0] is not trial)
        if self._next and self._next.trial is trial:
            self._next = None
        self._count(trial, -trial.queued)

    def clear(self) -> None:
        while work := self.peek():
            self.drop(work.trial)

    def _count(self, trial: LiveTrial, change: int) -> None:
        self.size += change
        trial.queued += change
