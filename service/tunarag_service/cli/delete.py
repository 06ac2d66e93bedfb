"""`tunarag delete`."""

from typing import Annotated

from typer import Argument

from tunarag.errors import ConfigurationError, StoreError
from tunarag_service.cli.arguments import Db
from tunarag_service.cli.prune import DryRun, open_store, show


def delete(
    studies: Annotated[list[str], Argument(metavar="STUDY...", help="The ids of the studies.")],
    db: Db = None,
    dry_run: DryRun = False,
) -> None:
    """Remove studies, with their questions, answers and scores."""
    from tunarag.storage.retention import delete_studies

    with open_store(db) as store:
        try:
            removal = delete_studies(store.database, studies, dry_run=dry_run)
        except KeyError as error:
            raise ConfigurationError(error.args[0]) from None
    show(removal, dry_run)
    if removal.busy:
        raise StoreError(
            f"work is under way in {', '.join(removal.busy)} and was kept; try again once it ends"
        )
