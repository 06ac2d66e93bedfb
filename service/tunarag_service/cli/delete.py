"""`tunarag delete`."""

from typing import Annotated

from typer import Argument

from tunarag.errors import StoreError
from tunarag_service.cli.arguments import Db
from tunarag_service.cli.prune import DryRun, show


def delete(
    studies: Annotated[list[str], Argument(metavar="STUDY...", help="Their ids, or the start of each.")],
    db: Db = None,
    dry_run: DryRun = False,
) -> None:
    """Remove studies, with their questions, answers and scores."""
    from tunarag.storage.retention import delete_studies
    from tunarag_service.cli.workspace import Workspace

    with Workspace(db) as workspace:
        ids = [workspace.study(prefix).id for prefix in studies]
        removal = delete_studies(workspace.store.database, ids, dry_run=dry_run)
    show(removal, dry_run)
    if removal.busy:
        raise StoreError(
            f"work is under way in {', '.join(removal.busy)} and was kept; try again once it ends"
        )
