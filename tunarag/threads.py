"""Threads for users' blocking code, and event loops that use them."""

import asyncio
import contextvars
import functools
import inspect
import os
import queue
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from tunarag.errors import SyncInAsyncContextError

P = ParamSpec("P")
T = TypeVar("T")

_Report = Callable[[Any, BaseException | None], None]
_Job = tuple[Callable[[], bool], Callable[[], Any], _Report]

MAX_THREADS = 1024
_IDLE_SECONDS = 30.0


class DaemonPool(ThreadPoolExecutor):
    """A pool that grows with demand and never keeps the process alive.

    The standard pool joins its threads at exit, so one hung pipeline call would hang the program. It is
    still the base class, because asyncio takes nothing else as a loop's default executor.
    """

    def __init__(self, limit: int = MAX_THREADS) -> None:
        super().__init__(limit)
        self._limit = limit
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._counting = threading.Lock()
        self._alive = 0
        self._unfinished = 0

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        job = functools.partial(fn, *args, **kwargs)
        self._start((future.set_running_or_notify_cancel, job, functools.partial(settle, future)))
        return future

    def asubmit(self, job: Callable[[], T]) -> asyncio.Future[T]:
        """For the running loop, at a fraction of the cost of wrapping `submit`."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._start((lambda: not future.done(), job, functools.partial(_post, loop, future)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Idle threads end by themselves, and a hung one is not waited for."""

    def _start(self, job: _Job) -> None:
        with self._counting:
            self._unfinished += 1
            grow = self._alive < min(self._unfinished, self._limit)
            self._alive += grow
        self._jobs.put(job)
        if grow:
            threading.Thread(target=self._serve, name="tunarag-worker", daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                self._run(*self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                with self._counting:
                    if self._alive > self._unfinished:
                        self._alive -= 1
                        return

    def _run(self, still_wanted: Callable[[], bool], job: Callable[[], Any], report: _Report) -> None:
        result: Any = None
        failure: BaseException | None = None
        if wanted := still_wanted():
            try:
                result = job()
            except StopIteration as error:  # an asyncio future refuses this one, and would never finish
                failure = RuntimeError(f"raised {error!r}")
            except BaseException as error:
                failure = error
        with self._counting:
            self._unfinished -= 1
        if wanted:
            report(result, failure)


def settle(future: Future[Any] | asyncio.Future[Any], result: Any, error: BaseException | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)


def _post(
    loop: asyncio.AbstractEventLoop, future: asyncio.Future[Any], result: Any, error: BaseException | None
) -> None:
    """Waking a loop hands the GIL over, so results that arrive together share one wake-up."""
    with _posting:
        results = _posted.setdefault(loop, [])
        results.append((future, result, error))
        first = len(results) == 1
    if first:
        try:
            loop.call_soon_threadsafe(_deliver, loop)
        except RuntimeError:  # the loop has closed
            _posted.pop(loop, None)


def _deliver(loop: asyncio.AbstractEventLoop) -> None:
    with _posting:
        results = _posted.pop(loop)
    for outcome in results:
        settle(*outcome)


_posting = threading.Lock()
_posted: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any, BaseException | None]]] = {}
POOL = DaemonPool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.reset)
_owned_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs blocking code off the loop, with the caller's context variables."""
    return await POOL.asubmit(functools.partial(contextvars.copy_context().run, function, *args, **kwargs))


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def own_running_loop() -> None:
    """Sends the loop's blocking work to our pool. Only for a loop that TunaRAG itself started."""
    from tunarag.exits import contain_exits  # it needs the meter, which needs this module

    loop = asyncio.get_running_loop()
    loop.set_default_executor(POOL)
    contain_exits(loop)
    _owned_loops.add(loop)


def owns_running_loop() -> bool:
    return asyncio.get_running_loop() in _owned_loops


def run(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """The sync form of an async method: runs it on a loop of our own."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise SyncInAsyncContextError

    # The result travels outside the task, whose repr asyncio builds when it restores the SIGINT handler.
    results: list[T] = []

    async def main() -> None:
        own_running_loop()
        results.append(await start())

    asyncio.run(main())
    return results[0]


class LoopThread:
    """An event loop of our own on a daemon thread, for work that must not depend on the caller's loop."""

    def __init__(self, name: str) -> None:
        self.stopped = False
        self._loop = asyncio.new_event_loop()
        self._stop = self._loop.create_future()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self.submit(coroutine))

    def call(self, function: Callable[..., object], *args: Any) -> None:
        if not self.stopped:
            self._loop.call_soon_threadsafe(function, *args)

    def stop(self) -> None:
        """Cancels what is still running."""
        self.call(self._stop.set_result, None)
        self.stopped = True

    def _serve(self) -> None:
        async def main() -> None:
            own_running_loop()
            await self._stop

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(main())
