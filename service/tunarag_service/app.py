"""Puts the service together as a FastAPI app."""

import contextlib
import functools
import os
from collections.abc import AsyncIterator, Iterable

from fastapi import FastAPI
from opentelemetry.trace import TracerProvider
from starlette.exceptions import HTTPException

from tunarag import __version__
from tunarag.storage.store import SQLiteStore
from tunarag.tunable import Tunable
from tunarag_service.api import errors
from tunarag_service.api.description import describe
from tunarag_service.api.gate import Gate
from tunarag_service.api.routes import add_routes
from tunarag_service.dashboard.access import Access
from tunarag_service.dashboard.routes import add_dashboard
from tunarag_service.observing.observer import Observer
from tunarag_service.options import ServiceOptions, database_location
from tunarag_service.serving.service import Service
from tunarag_service.tokens import Token, resolve_token


def create_app(
    tunables: Tunable | Iterable[Tunable],
    *,
    db: str | os.PathLike[str] | SQLiteStore | None = None,
    token: str | None = None,
    ui_token: str | None = None,
    options: ServiceOptions | None = None,
    tracer_provider: TracerProvider | None = None,
) -> FastAPI:
    """The app, to serve, mount or test. `db` and the tokens have the defaults of `tunarag serve`."""
    options = options or ServiceOptions()
    secret = None if options.no_auth else (resolve_token() if token is None else Token(token)).value
    access = Access(ui_token, api_token=secret)
    store = db if isinstance(db, SQLiteStore) else SQLiteStore(database_location(db))
    observer = Observer(tracer_provider)
    listed = [tunables] if isinstance(tunables, Tunable) else list(tunables)
    service = Service(listed, store.database, options, observer)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.start()
        yield
        await service.stop()

    app = FastAPI(
        title="TunaRAG",
        version=__version__,
        summary="Serves RAG pipelines to the Traigent SDK in hybrid mode.",
        lifespan=lifespan,
        docs_url=None,  # these pages load scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: errors.handle},
        telemetry={"tracing": False, "metrics": False, "logs": False},  # it records exceptions' messages
    )
    app.state.service = service
    app.openapi = functools.cache(lambda: describe(app))  # type: ignore[method-assign]
    app.add_middleware(Gate, token=secret, prefix=options.path_prefix, observer=observer)
    add_routes(app, service)
    add_dashboard(app, store.database, access)
    return app
