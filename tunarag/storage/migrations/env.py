"""Alembic's entry point. Migrations run inside the caller's write transaction."""

from alembic import context

from tunarag.storage.tables import metadata, version

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=version.name,
)
context.run_migrations()
