"""The `tunarag` command. Each command has a module, which imports what is slow inside its function."""

import os
import sys
from typing import Annotated

import typer

from tunarag.errors import TunaRAGError
from tunarag_service.cli.check import check
from tunarag_service.cli.confirm import confirm
from tunarag_service.cli.dashboard import dashboard
from tunarag_service.cli.delete import delete
from tunarag_service.cli.formats import one_line
from tunarag_service.cli.init import init
from tunarag_service.cli.listing import list_studies
from tunarag_service.cli.optimize import optimize
from tunarag_service.cli.prune import prune
from tunarag_service.cli.report import report
from tunarag_service.cli.resume import resume
from tunarag_service.cli.serve import serve
from tunarag_service.cli.show import show

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(init)
app.command()(check)
app.command()(optimize)
app.command()(resume)
app.command()(confirm)
app.command("list")(list_studies)
app.command()(show)
app.command()(report)
app.command()(dashboard)
app.command()(serve)
app.command()(prune)
app.command()(delete)


def _show_version(wanted: bool) -> None:
    if wanted:
        from tunarag import __version__

        print(f"tunarag {__version__}")
        raise typer.Exit


@app.callback()
def _tunarag(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the best settings for a RAG pipeline."""


def main() -> None:
    try:
        app(prog_name="tunarag")
    except TunaRAGError as error:
        if os.environ.get("TUNARAG_DEBUG"):
            raise
        sys.exit("error: " + one_line(error.message))
