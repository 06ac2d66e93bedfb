"""The arguments that commands share."""

from typing import Annotated

import typer

from tunarag.errors import ConfigurationError

App = Annotated[
    str | None, typer.Argument(metavar="APP", help="A Python file or module that declares Tunables.")
]
Demo = Annotated[bool, typer.Option("--demo", help="Use the built-in demo in place of APP.")]
Db = Annotated[
    str | None,
    typer.Option(
        metavar="PATH_OR_URL",
        help="A SQLite file or a postgresql:// URL. Default: TUNARAG_DB_PATH, else tunarag.db in the home.",
    ),
]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run samples on this Dask scheduler.")]


def chosen_app(app: str | None, demo: bool) -> str:
    """What `load_tunables` takes, and a study keeps under "app" in its notes."""
    if demo == (app is not None):
        raise ConfigurationError("give either APP, a file or module that declares a Tunable, or --demo")
    from tunarag_service.loading import DEMO, app_reference

    return DEMO if app is None else app_reference(app)
