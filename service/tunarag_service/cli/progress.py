"""Shows how a run is going: one line that changes on a terminal, and a plain line now and then elsewhere."""

import asyncio
import math
import time

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunarag.engine.study import Progress
from tunarag.engine.tuning import Tuner
from tunarag_service.cli.formats import number, spend
from tunarag_service.cli.terminal import Terminal
from tunarag_service.dashboard.formats import count, duration

_POLL_SECONDS = 0.1
_PLAIN_SECONDS = 10.0
_BAR_WIDTH = 12
_SHARE_TO_PREDICT = 0.02


class Display:
    def __init__(self, terminal: Terminal, tuner: Tuner) -> None:
        self._terminal = terminal
        self._tuner = tuner
        self._first: tuple[float, float] | None = None

    async def follow(self) -> None:
        """Until it is cancelled."""
        while (progress := self._tuner.progress) is None:  # noqa: ASYNC110 - progress is there to be polled
            await asyncio.sleep(_POLL_SECONDS / 10)
        self._terminal.note(f"Study {progress.study_id}. Ctrl-C pauses it.")
        if self._terminal.errors.is_interactive:
            with Live(console=self._terminal.errors, transient=True, auto_refresh=False) as live:
                while progress := self._tuner.progress:
                    live.update(_with_bar(progress.share, self._line(progress)), refresh=True)
                    await asyncio.sleep(_POLL_SECONDS)
        printed, confirming = time.monotonic(), False
        while progress := self._tuner.progress:
            line = self._line(progress)
            if time.monotonic() - printed >= _PLAIN_SECONDS or self._tuner.confirming != confirming:
                self._terminal.note(line)
                printed, confirming = time.monotonic(), self._tuner.confirming
            await asyncio.sleep(_POLL_SECONDS)

    def _line(self, progress: Progress) -> str:
        parts = [count(progress.samples, "sample"), spend(progress.cost)]
        if (left := self._seconds_left(progress)) is not None:
            parts.append(f"{duration(math.ceil(left) or 1)} left")
        if progress.best_score is not None:
            parts.append(f"best {number(progress.best_score)}")
        if progress.misses:
            parts.append(f"{progress.misses:,} failed")
        if progress.reused:
            parts.append(f"{progress.reused:,} reused")
        stage = "Confirming" if self._tuner.confirming else "Searching"
        return f"{stage} {progress.share:.0%}: {', '.join(parts)}"

    def _seconds_left(self, progress: Progress) -> float | None:
        """At this process's own pace, since a resumed study starts part of the way."""
        if not progress.samples:
            return None
        now = time.monotonic()
        since, start = self._first = self._first or (now, progress.share)
        gained = progress.share - start
        return (now - since) * (1 - progress.share) / gained if gained >= _SHARE_TO_PREDICT else None


def _with_bar(share: float, line: str) -> Table:
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(1.0, share, width=_BAR_WIDTH), Text(line))
    return row
