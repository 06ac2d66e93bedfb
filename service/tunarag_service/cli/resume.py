"""`tunarag resume`."""

from tunarag.errors import ResumeError
from tunarag_service.cli import flags
from tunarag_service.cli.arguments import Dask, Db


def resume(
    study: flags.Study,
    app: flags.OtherApp = None,
    concurrency: flags.Concurrency = None,
    dask: Dask = None,
    db: Db = None,
    json: flags.Json = False,
) -> None:
    """Continue a study that was paused or killed, within its budget."""
    from tunarag_service.cli.driver import Driver
    from tunarag_service.cli.launch import Launch
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import Workspace

    terminal = Terminal(json_only=json)
    with Workspace(db) as workspace:
        row = workspace.study(study)
        launch = Launch.of(row, app, concurrency, dask)
        driver = Driver(terminal, workspace, launch, launch.load())
        try:
            driver.drive(
                lambda tuner: tuner.aresume(row.id),
                words=flags.repeated(app, concurrency=concurrency, dask=dask),
            )
        except ResumeError as error:
            if changed := error.details.get("changed"):  # the library's advice is to fork
                error.message = (
                    f"study {row.id} cannot be resumed, since this has changed: {'; '.join(changed)}. Undo "
                    "that, or run `tunarag optimize` again, which reuses the samples that still hold"
                )
            raise
