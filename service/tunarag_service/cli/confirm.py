"""`tunarag confirm`."""

from typing import Annotated

from typer import Option

from tunarag_service.cli import flags
from tunarag_service.cli.arguments import Dask, Db


def confirm(
    study: flags.Study,
    app: flags.OtherApp = None,
    finalists: Annotated[int, Option(min=1, metavar="N", help="How many leaders meet the defaults.")] = 2,
    max_samples: flags.MaxSamples = None,
    max_cost: flags.MaxCost = None,
    max_minutes: flags.MaxMinutes = None,
    again: Annotated[bool, Option("--again", help="Replace its confirmation, on unused questions.")] = False,
    concurrency: flags.Concurrency = None,
    dask: Dask = None,
    db: Db = None,
    json: flags.Json = False,
) -> None:
    """Test a study's finalists on questions that it never ran.

    The study may be one that Traigent drove. With no limit, each candidate gets up to 1,000 questions.
    """
    limits = flags.limits(max_samples, max_cost, max_minutes)
    from tunarag_service.cli.driver import Driver
    from tunarag_service.cli.launch import Launch
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import Workspace, notes_of

    terminal = Terminal(json_only=json)
    with Workspace(db) as workspace:
        row = workspace.study(study)
        launch = Launch.of(row, app, concurrency, dask)
        tunable, notes = launch.load(), notes_of(row)
        dataset = tunable.datasets.get(notes.get("plan", notes).get("benchmark"))
        words = flags.repeated(
            app,
            max_samples=max_samples,
            max_cost=max_cost,
            max_minutes=max_minutes,
            concurrency=concurrency,
            dask=dask,
        )
        Driver(terminal, workspace, launch, tunable).drive(
            lambda tuner: tuner.aconfirm(row.id, dataset, finalists=finalists, again=again, **limits),
            "confirm",
            words + ["--again"] * again,
        )
