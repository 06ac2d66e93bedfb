"""Bounds the calls in flight, and slows them all down when a provider answers 429."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator

_MAX_PATIENCE = 64


class Gate:
    """First come, first served. After a 429 the bound drops to what the provider took, then creeps back."""

    def __init__(self, slots: int) -> None:
        self.limit = self._slots = slots
        self.inside = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._closers = 0
        self._calm = 0
        self._patience = 2
        """Rounds of calls without a 429 before the bound is raised."""
        self._probing = False

    async def enter(self) -> None:
        if self._is_open and not self._waiting:
            self.inside += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self.inside -= 1
        if self._waiting:  # not at once: a caller that got a 429 is about to close the gate
            asyncio.get_running_loop().call_soon(self._admit)

    def accepted(self) -> None:
        self._calm += 1
        if self.limit < self._slots and self._calm >= self._patience * self.limit:
            if self._probing:
                self._patience = max(self._patience // 2, 1)
            self.limit = min(self.limit + max(self.limit // 4, 1), self._slots)
            self._calm, self._probing = 0, True

    def refused(self) -> None:
        """Called from inside."""
        self.limit = max(min(self.limit, self.inside - 1), 1)
        if self._probing:
            self._patience = min(self._patience * 4, _MAX_PATIENCE)
        self._calm, self._probing = 0, False

    @contextlib.contextmanager
    def closed(self, close: bool) -> Iterator[None]:
        self._closers += close
        try:
            yield
        finally:
            self._closers -= close
            self._admit()

    @property
    def _is_open(self) -> bool:
        return self.inside < self.limit and not self._closers

    def _admit(self) -> None:
        while self._waiting and self._is_open:
            turn = self._waiting.popleft()
            if not turn.done():
                self.inside += 1
                turn.set_result(None)
