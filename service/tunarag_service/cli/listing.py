"""`tunarag list`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tunarag_service.cli import flags
from tunarag_service.cli.arguments import Db
from tunarag_service.cli.formats import one_line

if TYPE_CHECKING:
    from tunarag.storage.studies import AnyRow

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
            found = [_entry(row) for row in rows[:limit]]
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


def _entry(study: "AnyRow") -> dict[str, Any]:
    from tunarag.analysis.verdict import Confirmation
    from tunarag.storage.studies import timestamp
    from tunarag_service.dashboard.snapshots import state_of

    outcome = (study.confirmation or {}).get("outcome")
    return {
        "id": study.id,
        "name": study.name,
        "state": state_of(study),
        "trials": study.trials,
        "samples": study.samples,
        "verdict": Confirmation.from_data(outcome, {}).verdict.value if outcome else None,
        "created_at": timestamp(study.created_at),
    }
