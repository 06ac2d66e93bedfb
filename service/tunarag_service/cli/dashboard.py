"""`tunarag dashboard`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tunarag_service.cli.arguments import Db


def dashboard(
    db: Db = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8081,
    certfile: Annotated[Path | None, Option(help="A PEM certificate chain, to serve HTTPS.")] = None,
    keyfile: Annotated[Path | None, Option(help="Its private key, unless it is in the same file.")] = None,
) -> None:
    """Browse the studies, down to each answer."""
    from tunarag_service.cli.workspace import Workspace
    from tunarag_service.dashboard.server import run
    from tunarag_service.server.listener import Listener

    listener = Listener(host, port, certfile, keyfile)
    # The usual database may be watched before its first study. One that is named and missing is a typo.
    with Workspace(db, create=db is None) as workspace:
        run(listener, workspace.store)
