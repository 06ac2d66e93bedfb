import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tunarag import SQLiteStore
from tunarag.storage import schema
from tunarag.storage.backends import backend_for
from tunarag.storage.tables import metadata, version


@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_the_migrations_lead_to_the_declared_tables(location):
    engine = backend_for(location).engine
    with engine.begin() as connection:
        schema.migrate(connection)
        context = MigrationContext.configure(connection, opts={"version_table": version.name})
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, metadata) == []
        assert connection.execute(version.select()).all() == [(schema.REVISION, None)]
    engine.dispose()

    with SQLiteStore(location) as store:
        assert store.list_studies() == []
        assert store.create_study("study", {}).name == "study"
