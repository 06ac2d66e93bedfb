"""`tunarag report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tunarag.errors import ConfigurationError
from tunarag_service.cli.arguments import Db


class Format(StrEnum):
    HTML = "html"
    JSON = "json"
    CSV = "csv"


def report(
    study: Annotated[
        str | None, Argument(metavar="STUDY", help="A study's id, or the start of it. Default: the latest.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Default: tunarag-STUDY.FORMAT, here.")
    ] = None,
    format: Annotated[Format | None, Option(help="Default: as FILE's name ends, else html.")] = None,
    db: Db = None,
) -> None:
    """Write a study's report as one HTML file, JSON or CSV."""
    if format is None:
        try:
            format = Format(output.suffix[1:].lower()) if output else Format.HTML
        except ValueError:
            raise ConfigurationError(f"name {output} .html, .json or .csv, or give --format") from None
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import SHORT_ID, Workspace

    terminal = Terminal()
    with Workspace(db) as workspace:
        study_id = workspace.study(study).id
        path = output or Path(f"tunarag-{study_id[:SHORT_ID]}.{format}")
        try:
            if format is Format.HTML:
                from tunarag_service.dashboard.report import html_report

                page = html_report(workspace.store, study_id)
                path.write_text(page, encoding="utf-8", errors="backslashreplace")
            elif format is Format.JSON:
                workspace.result(study_id).write_json(path)
            else:
                workspace.result(study_id).write_csv(path)
        except OSError as error:
            raise ConfigurationError(f"cannot write {path}: {error.strerror}") from None
    terminal.say(f"Wrote {path}")
