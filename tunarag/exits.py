"""Keeps a `sys.exit()` in a pipeline or scorer from ending the study or the server."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from tunarag.metering import current_meter


def contain_exits(loop: asyncio.AbstractEventLoop) -> None:
    """Frameworks run each step in a task of its own, and a task that raises `SystemExit` stops its loop."""
    loop.set_task_factory(_task)


def _task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    if current_meter() is None:  # not users' code
        return asyncio.Task(coroutine, loop=loop, **options)
    task = asyncio.Task(_contained(coroutine), loop=loop, **options)
    task.add_done_callback(lambda _: coroutine.close())  # a task cancelled at once never starts it
    return task


async def _contained(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await coroutine
    except SystemExit as error:
        raise RuntimeError("sys.exit() was called") from error
