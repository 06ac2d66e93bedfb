"""`tunarag show`."""

from typing import Annotated

from typer import Argument, Option

from tunarag.errors import ConfigurationError
from tunarag_service.cli import flags
from tunarag_service.cli.arguments import Db


def show(
    id: Annotated[
        str | None,
        Argument(
            metavar="ID", help="The start of a study's, trial's or sample's id. Default: the latest study."
        ),
    ] = None,
    trial: Annotated[int | None, Option(min=0, metavar="N", help="This trial of the study.")] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="How many trials, or samples of a trial.")] = 5,
    db: Db = None,
    json: flags.Json = False,
) -> None:
    """Show a study, a trial's worst answers, or one sample."""
    from tunarag.storage import tables
    from tunarag.storage.studies import trial_rows
    from tunarag_service.cli.samples import show_sample, show_trial
    from tunarag_service.cli.summary import show_study
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import Workspace

    if json and trial is not None:
        raise ConfigurationError("--json prints a study's report, which has every trial; leave out --trial")
    terminal = Terminal(json_only=json)
    parts = {} if json or trial is not None else {"trial": tables.trials, "sample": tables.samples}
    with Workspace(db) as workspace:
        kind, row = workspace.find(id, {"study": tables.studies, **parts})
        if trial is not None:
            found = [each for each in workspace.read(trial_rows, row.id) if each.sequence == trial]
            if not found:
                raise ConfigurationError(f"study {row.id} has no trial {trial}")
            kind, row = "trial", found[0]
        if kind == "study":
            show_study(terminal, workspace, workspace.result(row.id), leaders=limit)
        elif kind == "trial":
            show_trial(terminal, workspace, workspace.study(row.study_id), row, limit)
        else:
            show_sample(terminal, workspace, row.id)
