"""Runs the app on uvicorn, in one process or several."""

import asyncio
import contextlib
import functools
import gc
import os
import signal
import sys
import tempfile
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.supervisors import Multiprocess

from tunarag.errors import ConfigurationError
from tunarag.threads import own_running_loop
from tunarag.threads import run as run_on_a_loop
from tunarag_service.api.gate import is_loopback
from tunarag_service.app import create_app
from tunarag_service.loading import load_tunables
from tunarag_service.observing.export import provider_from_environment
from tunarag_service.observing.logs import log_as_json
from tunarag_service.observing.observer import SHARED_METRICS
from tunarag_service.options import ServiceOptions
from tunarag_service.server.banner import banner
from tunarag_service.server.listener import Listener
from tunarag_service.server.protocol import LimitedProtocol
from tunarag_service.serving.service import Service
from tunarag_service.tokens import resolve_token

# Longer than clients and proxies keep a connection, so none is closed under a request: the SDK would not
# retry an evaluate.
_KEEP_ALIVE_SECONDS = 125
_WORKER_START_SECONDS = 300
_YOUNG_OBJECTS = 20_000  # at the default of 700, the collector keeps walking requests that are about to end


class _Worker:
    """Makes the app. Each worker process rebuilds it before starting a loop, as users' code may run one."""

    def __init__(self, db: str, options: ServiceOptions) -> None:
        self._arguments = db, options
        # Uvicorn has its own handler while it serves, and raises the signal again after a clean stop.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        tunables = load_tunables(options.app or "")
        log_as_json()
        self.app = create_app(tunables, db=db, options=options, tracer_provider=provider_from_environment())
        self.service: Service = self.app.state.service

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __call__(self) -> FastAPI:
        """Uvicorn calls it on the running loop, with its own signal handlers in place."""
        own_running_loop()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, functools.partial(self._on_signal, loop, signal.getsignal(number)))
        gc.freeze()  # or each full collection would stall the loop on every imported module
        gc.set_threshold(_YOUNG_OBJECTS)
        return self.app

    def _on_signal(self, loop: asyncio.AbstractEventLoop, then: Any, *signalled: Any) -> None:
        loop.call_soon_threadsafe(self.service.drain)
        then(*signalled)


class _Supervisor(Multiprocess):
    def keep_subprocess_alive(self) -> None:
        """A ping to a worker that is just dying gets no answer, and SIGTERM would wait for it too."""
        if not all(worker.process.is_alive() for worker in self.processes):
            super().keep_subprocess_alive()


def run(listener: Listener, db: str, options: ServiceOptions, workers: int) -> None:
    if options.no_auth and not is_loopback(listener.host):
        raise ConfigurationError("--no-auth works only on loopback, such as --host 127.0.0.1")
    if workers > 1 and db == ":memory:":
        raise ConfigurationError("workers share their work through the database, so it cannot be :memory:")
    worker = _Worker(db, options)
    service = worker.service
    with contextlib.closing(service.database), listener.bind() as bound:
        url = listener.url(bound) + options.path_prefix
        greeting = banner(service, url, None if options.no_auth else resolve_token())
        config = _config(worker, listener, options, workers)
        if workers == 1:
            server = uvicorn.Server(config)

            async def serve() -> None:
                await service.start()
                print(greeting, flush=True)
                await server.serve([bound])

            with (
                contextlib.suppress(KeyboardInterrupt),
                asyncio.Runner(loop_factory=config.get_loop_factory()) as runner,
            ):
                runner.run(serve())
        else:
            run_on_a_loop(lambda: _rehearse(service))
            print(greeting, flush=True)
            with tempfile.TemporaryDirectory(prefix="tunarag-metrics-") as folder:
                os.environ[SHARED_METRICS] = folder
                _Supervisor(config, sockets=[bound]).run()


async def _rehearse(service: Service) -> None:
    """So that a fault is reported once, and not by workers that restart forever."""
    await service.start()
    await service.stop()


def _config(worker: _Worker, listener: Listener, options: ServiceOptions, workers: int) -> uvicorn.Config:
    http: Any = "zttp" if listener.http2 else functools.partial(LimitedProtocol, options.read_seconds)
    return uvicorn.Config(
        worker,
        factory=True,
        workers=workers,
        http=http,
        http2=listener.http2,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        server_header=False,
        ssl_certfile=listener.certfile,
        ssl_keyfile=listener.keyfile,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(options.shutdown_seconds) + 2,
        timeout_worker_healthcheck=_WORKER_START_SECONDS,
    )
