import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from tunarag import SyncInAsyncContextError, threads


async def test_sixty_blocking_calls_run_at_once():
    barrier = threading.Barrier(60, timeout=30)
    places = await asyncio.gather(*(threads.in_thread(barrier.wait) for _ in range(60)))
    assert sorted(places) == list(range(60))


def test_a_pool_keeps_to_its_limit():
    pool, go = threads.DaemonPool(2), threading.Event()
    futures = [pool.submit(lambda: go.wait(30) and threading.get_ident()) for _ in range(10)]
    go.set()
    assert len({future.result(30) for future in futures}) <= 2


async def test_any_kind_of_function_is_called_with_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("mine")

    async def get():
        return variable.get()

    assert [await threads.call(each) for each in (get, variable.get, lambda: get())] == ["mine"] * 3
    assert await threads.call(threading.get_ident) != threading.get_ident()


async def test_an_exhausted_iterator_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await threads.in_thread(next, iter(()))


async def test_the_sync_form_refuses_a_running_loop():
    assert not threads.owns_running_loop()
    with pytest.raises(SyncInAsyncContextError):
        threads.run(lambda: asyncio.sleep(0))


def test_a_hung_call_does_not_keep_the_process_alive():
    script = """
import asyncio, threading
from tunarag import threads
async def main():
    try:
        await asyncio.wait_for(asyncio.to_thread(threading.Event().wait), 0.05)
    except TimeoutError:
        return "timed out"
print(threads.run(main))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout == "timed out\n"
