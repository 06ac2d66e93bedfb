"""Creates or upgrades our schema, and refuses a database that holds anything else."""

from pathlib import Path

from sqlalchemy import Connection, insert, inspect, select

from tunarag.errors import StoreError
from tunarag.storage.backends import Backend
from tunarag.storage.tables import metadata, version

REVISION = "0001"
_V03_TABLES = {"schema_version", "studies", "trials"}, {"cache_schema_version", "cache_entries"}


def prepare(backend: Backend) -> None:
    backend.create_if_missing()
    with backend.engine.connect() as connection:
        backend.begin_read(connection)
        found = _revision(backend, connection)
        connection.rollback()
        backend.adopt(connection)
        if found == REVISION:
            return
        backend.begin_write(connection)
        found = _revision(backend, connection)  # another process may have been first
        if found is None:
            metadata.create_all(connection, checkfirst=False)
            connection.execute(insert(version).values(version_num=REVISION))
        elif found != REVISION:
            migrate(connection)
        connection.commit()


def migrate(connection: Connection) -> None:
    from alembic import command, config  # slow to import, and rarely needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option(
        "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
    )
    command.upgrade(settings, "head")


def _revision(backend: Backend, connection: Connection) -> str | None:
    """None for an empty database."""
    tables = set(inspect(connection).get_table_names())
    if not tables:
        return None
    if version.name not in tables:
        writer = "tunarag-python 0.3" if any(tables >= old for old in _V03_TABLES) else "another program"
        raise StoreError(
            f"{backend.name} was written by {writer}, and this version cannot read it. "
            "It is untouched; choose another path or an empty database",
            stage="store",
        )
    found: str = connection.scalar(select(version.c.version_num)) or ""
    if found > REVISION:
        raise StoreError(
            f"{backend.name} has a newer schema ({found}) than this version reads ({REVISION}). "
            "It is untouched; upgrade tunarag-python",
            stage="store",
        )
    return found
