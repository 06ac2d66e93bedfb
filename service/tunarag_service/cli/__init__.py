"""The `tunarag` command. Each command has a module, which imports what is slow inside its function."""

import os
import sys
from typing import Annotated

import typer

from tunarag.errors import TunaRAGError
from tunarag_service.cli.serve import serve

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(serve)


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
        sys.exit("error: " + " ".join(error.message.splitlines()))
