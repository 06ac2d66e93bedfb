"""The database that a command works on, and what ids on the command line stand for."""

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Table

from tunarag.analysis.loading import load_result
from tunarag.analysis.result import OptimizationResult
from tunarag.errors import ConfigurationError
from tunarag.redaction import redact_text
from tunarag.storage.browsing import newest_studies
from tunarag.storage.lookup import rows_starting
from tunarag.storage.store import SQLiteStore
from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import studies
from tunarag_service.options import database_location

T = TypeVar("T")

SHORT_ID = 8
_MATCHES_SHOWN = 4


class Workspace(contextlib.AbstractContextManager["Workspace"]):
    def __init__(self, db: str | None, *, create: bool = False) -> None:
        if not create and not self.exists(db):
            raise ConfigurationError(
                f"there is no database at {database_location(db)}; run `tunarag optimize` first, or give --db"
            )
        self.store = SQLiteStore(database_location(db))
        # A URL keeps its options, which can say where the tables are, and loses its password.
        self._flags = (
            [] if db is None else ["--db", redact_text(db) if "://" in db else self.store.database.name]
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @staticmethod
    def exists(db: str | None) -> bool:
        location = database_location(db)
        return "://" in location or os.path.exists(Path(location).expanduser())

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        return self.store.database.read(lambda connection: query(connection, *arguments))

    def studies(self, limit: int) -> list[AnyRow]:
        return self.read(newest_studies, "", slice(0, limit), self.store.database.leases.now)

    def study(self, prefix: str | None) -> AnyRow:
        """With no prefix, the latest."""
        return self.find(prefix, {"study": studies})[1]

    def find(self, prefix: str | None, tables: Mapping[str, Table]) -> tuple[str, AnyRow]:
        """The row whose id starts so, in the first of the tables that has one."""
        name = self.store.database.name
        if prefix is None:
            if latest := self.studies(1):
                return "study", latest[0]
            raise ConfigurationError(f"{name} holds no study yet")
        for noun, table in tables.items():
            rows = self.store.database.read(partial(_matches, table=table, prefix=prefix))
            if len(rows) > 1:
                some = ", ".join(row.id for row in rows)
                raise ConfigurationError(f"more than one {noun} starts with {prefix!r}, such as {some}")
            if rows:
                return noun, rows[0]
        raise ConfigurationError(
            f"no {' or '.join(tables)} in {name} starts with {prefix!r}; see {self.command('list')}"
        )

    def result(self, study_id: str) -> OptimizationResult:
        return load_result(self.store.database, study_id)

    def command(self, *words: str) -> str:
        """A command line for this database, to paste."""
        return shlex.join(["tunarag", *words, *self._flags])


def notes_of(study: AnyRow) -> dict[str, Any]:
    return dict(study.details["notes"]) if study.details else {}


def _matches(connection: Connection, table: Table, prefix: str) -> list[AnyRow]:
    return rows_starting(connection, table, prefix.lower(), _MATCHES_SHOWN) if prefix else []
