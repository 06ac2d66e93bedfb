"""`tunarag serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tunarag_service.cli.arguments import App, Dask, Db, Demo, chosen_app
from tunarag_service.options import ServiceOptions, database_location

_DEFAULT = ServiceOptions()


def serve(
    app: App = None,
    demo: Demo = False,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8080,
    db: Db = None,
    workers: Annotated[int, Option(min=1, help="Server processes.")] = 1,
    no_auth: Annotated[bool, Option("--no-auth", help="Ask for no token. Only on loopback.")] = False,
    cache: Annotated[bool, Option("--cache", help="Answer from samples already in the database.")] = False,
    lookahead: Annotated[
        int, Option(metavar="N", help="Run a config's next N examples before they are asked for.")
    ] = _DEFAULT.lookahead,
    max_spend: Annotated[
        float | None, Option(metavar="USD", help="Start no call once this database has served this much.")
    ] = None,
    dask: Dask = None,
    concurrency: Annotated[int, Option(help="Pipeline calls in flight, per tunable.")] = _DEFAULT.concurrency,
    max_batch_size: Annotated[int, Option(help="Examples in a request.")] = _DEFAULT.max_batch_size,
    max_body_bytes: Annotated[int, Option(help="Size of a request.")] = _DEFAULT.max_body_bytes,
    max_queue: Annotated[int, Option(help="Examples accepted and not yet answered.")] = _DEFAULT.max_queue,
    read_seconds: Annotated[float, Option(help="Time to send a request.")] = _DEFAULT.read_seconds,
    session_seconds: Annotated[float, Option(help="Life of an idle session.")] = _DEFAULT.session_seconds,
    shutdown_seconds: Annotated[float, Option(help="Time to stop on SIGTERM.")] = _DEFAULT.shutdown_seconds,
    path_prefix: Annotated[str, Option(metavar="/PATH", help="Serve under this path.")] = "",
    certfile: Annotated[Path | None, Option(help="A PEM certificate chain, to serve HTTPS.")] = None,
    keyfile: Annotated[Path | None, Option(help="Its private key, unless it is in the same file.")] = None,
    http2: Annotated[bool, Option("--http2", help="Also speak HTTP/2. Needs the http2 extra.")] = False,
) -> None:
    """Let the Traigent SDK tune your pipelines over HTTP."""
    options = ServiceOptions(
        no_auth=no_auth,
        path_prefix=path_prefix,
        cache=cache,
        lookahead=lookahead,
        dask=dask,
        max_spend=max_spend,
        concurrency=concurrency,
        max_batch_size=max_batch_size,
        max_body_bytes=max_body_bytes,
        max_queue=max_queue,
        read_seconds=read_seconds,
        session_seconds=session_seconds,
        shutdown_seconds=shutdown_seconds,
        app=chosen_app(app, demo),
    )
    from tunarag_service.server.listener import Listener
    from tunarag_service.server.run import run

    run(Listener(host, port, certfile, keyfile, http2), database_location(db), options, workers)
