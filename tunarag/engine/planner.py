"""The seam between a strategy and the scheduler."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Protocol

from tunarag.contracts import SearchExhausted
from tunarag.engine.trials import LiveTrial
from tunarag.errors import SearchSpaceError, TunaRAGError
from tunarag.execution.jobs import Ran


class Planner(Protocol):
    """Fills the study's backlog. Only `sampled` and `ended` are called while another method is under way."""

    ends_trials: bool
    """Whether a trial ends once its planned samples are done, and is never returned to."""

    async def restore(self, trials: Mapping[LiveTrial, set[int]]) -> None:
        """Starts the search. It gets the stored trials in order, with the positions that have a sample."""

    async def advance(self) -> None:
        """Tells the strategy what has finished, and asks it for more if the backlog is short."""

    def sampled(
        self, trial: LiveTrial, position: int, ran: Ran, values: Mapping[str, float | None]
    ) -> None: ...

    def ended(self, trial: LiveTrial) -> None: ...

    async def finish(self) -> None:
        """Tells the strategy the rest. Nothing is in flight any more."""


@contextlib.contextmanager
def strategy_errors(step: str, kind: type[TunaRAGError] = SearchSpaceError) -> Iterator[None]:
    try:
        yield
    except (TunaRAGError, SearchExhausted):
        raise
    except Exception as error:
        cause = type(error).__name__
        raise kind(
            f"the search strategy raised {cause} in {step}", stage="search", details={"cause": cause}
        ) from error
