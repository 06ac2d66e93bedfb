"""The dashboard on its own, without the API."""

import contextlib
import functools
import signal

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse

from tunarag.storage.store import SQLiteStore
from tunarag_service.dashboard.access import UI_TOKEN, Access
from tunarag_service.dashboard.routes import PATH, add_dashboard
from tunarag_service.observing.logs import log_as_json
from tunarag_service.options import ServiceOptions
from tunarag_service.server.listener import Listener
from tunarag_service.server.protocol import LimitedProtocol

_SHUTDOWN_SECONDS = 2


def run(listener: Listener, store: SQLiteStore) -> None:
    access, app = Access(), Starlette()
    app.add_route("/", _to_dashboard)
    add_dashboard(app, store.database, access)
    log_as_json()
    config = uvicorn.Config(
        app,
        http=functools.partial(LimitedProtocol, ServiceOptions().read_seconds),  # type: ignore[arg-type]
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        ssl_certfile=listener.certfile,
        ssl_keyfile=listener.keyfile,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with listener.bind() as bound, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        url = listener.url(bound) + PATH
        print(
            f"The dashboard of {store.database.name} is ready:\n\n"
            f"    {url}/login?ticket={access.new_ticket()}\n\n"
            f"The link signs one browser in. Others open {url} and give the token in "
            f"{access.token.file or UI_TOKEN}.\nCtrl-C stops it.",
            flush=True,
        )
        uvicorn.Server(config).run([bound])


async def _to_dashboard(request: Request) -> RedirectResponse:
    return RedirectResponse(PATH)
