"""One metered call of users' code, whose failure becomes data."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tunarag.domain import UsageRecord
from tunarag.failures import Failure
from tunarag.metering import Meter, Spend
from tunarag.redaction import secrets_in

OnUsage = Callable[[UsageRecord], None]
_UNKNOWN = Spend()


@dataclass(slots=True)
class Outcome:
    value: Any = None
    failure: Failure | None = None
    spend: Spend = _UNKNOWN


async def metered(
    function: Callable[[], Awaitable[Any]],
    meter: Meter,
    *,
    stage: str,
    free: bool,
    seconds: float | None,
    late: OnUsage,
    parameters: Mapping[str, Any] | None = None,
) -> Outcome:
    """`late` gets the usage that the outcome cannot hold: all of it if this is cancelled, and that of model
    calls which outlive it. The credentials among `parameters` are masked in a failure.
    """
    outcome, succeeded = Outcome(), False
    try:
        try:
            with meter:
                async with asyncio.timeout(seconds):
                    outcome.value = await function()
            succeeded = True
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and _cancelling():
                raise
            outcome.failure = Failure.of(error, stage, secrets_in(parameters))
        finally:
            meter.abandon(late, block=not succeeded)
        outcome.spend = await meter.aspend(free)
    except asyncio.CancelledError:
        for record in meter.spend().records:
            late(record)
        raise
    return outcome


def _cancelling() -> bool:
    """False when the users' code raised CancelledError of its own accord."""
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0
