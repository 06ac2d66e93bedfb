"""`tunarag list`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tunarag_service.cli import flags
from tunarag_service.cli.arguments import Db
from tunarag_service.cli.formats import one_line

if TYPE_CHECKING:
    from tunarag.storage.studies import AnyRow
    from tunarag_service.cli.workspace import Workspace

_NAME_WIDTH = 30


def list_studies(
    limit: Annotated[int, Option(min=1, metavar="N", help="How many of the latest.")] = 50,
    db: Db = None,
    json: flags.Json = False,
) -> None:
    """List the studies, newest first."""
    from tunarag_service.cli.terminal import Terminal
    from tunarag_service.cli.workspace import SHORT_ID, Workspace

    terminal, found = Terminal(json_only=json), []
    if db is not None or Workspace.exists(db):
        with Workspace(db) as workspace:
            rows = workspace.studies(limit + 1)
            found = [_entry(workspace, row) for row in rows[:limit]]
        if len(rows) > limit:
            terminal.note(f"These are the latest {limit:,}. For more, raise --limit.")
    if json:
        terminal.json(found)
    elif not found:
        terminal.say("No studies yet. Start one with: tunarag optimize APP")
    else:
        lines = [
            [
                entry["id"][:SHORT_ID],
                one_line(entry["name"], _NAME_WIDTH),
                entry["state"],
                *(f"{entry[count]:,}" for count in ("trials", "samples")),
                (entry["verdict"] or "").replace("_", " "),
                entry["created_at"][:-3],
            ]
            for entry in found
        ]
        terminal.table(
            ["id", "name", "state", "trials", "samples", "verdict", "started (UTC)"], lines, fit=True
        )


def _entry(workspace: "Workspace", study: "AnyRow") -> dict[str, Any]:
    from tunarag.analysis.verdict import Confirmation
    from tunarag.storage.lookup import sample_counts
    from tunarag.storage.studies import timestamp

    outcome = (study.confirmation or {}).get("outcome")
    state = study.status
    if study.served_key:
        state = "served"
    elif state == "running" or (study.confirmation and not outcome):
        state = "running" if study.live else "paused"
    return {
        "id": study.id,
        "name": study.name,
        "state": state,
        "trials": study.trials,
        "samples": workspace.read(sample_counts, study.id).total,
        "verdict": Confirmation.from_data(outcome, {}).verdict.value if outcome else None,
        "created_at": timestamp(study.created_at),
    }
