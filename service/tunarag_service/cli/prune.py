"""`tunarag prune`."""

import re
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tunarag.errors import ConfigurationError
from tunarag_service.cli.arguments import Db

if TYPE_CHECKING:
    from tunarag.storage.retention import Removal

DryRun = Annotated[bool, Option("--dry-run", help="Count what would go, and remove nothing.")]
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def prune(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 90m, 12h, 30d or 4w.")],
    db: Db = None,
    dry_run: DryRun = False,
) -> None:
    """Remove old studies, served samples and cache entries."""
    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", older_than)
    if age is None:
        raise ConfigurationError(
            f"--older-than is a number and s, m, h, d or w, such as 30d, not {older_than!r}"
        )
    from tunarag.storage import retention
    from tunarag_service.cli.workspace import Workspace

    with Workspace(db) as workspace:
        removal = retention.prune(workspace.store.database, float(age[1]) * _SECONDS[age[2]], dry_run=dry_run)
    show(removal, dry_run)
    for study_id in removal.busy:
        print(f"Kept the work under way in study {study_id}.")


def show(removal: "Removal", dry_run: bool) -> None:
    counts = ", ".join(f"{name}: {count}" for name, count in sorted(removal.counts.items()) if count)
    print(f"{'Would remove' if dry_run else 'Removed'} {counts or 'nothing'}.")
    if not removal.erased:
        print("Traces may remain in the file. Prune again when it is idle and the disk has room for a copy.")
