"""Works through a batch a few items at a time, and shares a tunable's slots fairly among batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tunarag_service.serving.journals import Outbox

T = TypeVar("T")

_ITEMS_BETWEEN_PAUSES = 16


class Turn:
    """One request's place in the queue for slots. With one place each, requests are served in rotation."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        self._place = asyncio.Lock()

    async def __aenter__(self) -> None:
        async with self._place:
            await self._slots.acquire()

    async def __aexit__(self, *error: object) -> None:
        self._slots.release()


async def in_lanes(
    lanes: int, items: Sequence[T], work: Callable[[T], Awaitable[bool]], outbox: Outbox
) -> None:
    """`work` says whether it paid. That lane then saves before it goes on, so a crash repays no more than
    what is in flight. If one lane raises, the others finish their item first.
    """
    remaining = iter(enumerate(items, 1))
    errors: list[Exception] = []

    async def lane() -> None:
        paid = False
        try:
            for count, item in remaining:
                if paid:
                    await outbox.flush()
                elif not count % _ITEMS_BETWEEN_PAUSES:  # work that never waits would hold the loop
                    await asyncio.sleep(0)
                if errors:
                    return
                paid = await work(item)
        except Exception as error:
            errors.append(error)

    lanes = min(lanes, len(items))
    await (lane() if lanes == 1 else asyncio.gather(*(lane() for _ in range(lanes))))
    if errors:
        raise errors[0]
