"""All that differs between SQLite and PostgreSQL."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, create_engine, event, exc, literal_column, make_url
from sqlalchemy.pool import StaticPool

from tunarag.errors import MissingOptionalDependencyError, StoreError

READERS = 8
_BUSY_SECONDS = 30.0
_WRITE_LOCK = int.from_bytes(b"tunarag")


class SQLite:
    now = literal_column("((julianday('now') - 2440587.5) * 86400.0)", Double)

    def __init__(self, path: str) -> None:
        self.in_memory = path == ":memory:"
        self.name = path if self.in_memory else str(Path(path).expanduser().absolute())
        pool = {"poolclass": StaticPool} if self.in_memory else {"pool_size": READERS + 1}
        self.engine = create_engine(
            URL.create("sqlite", database=self.name),
            connect_args={"isolation_level": None, "check_same_thread": False, "timeout": _BUSY_SECONDS},
            hide_parameters=True,
            **pool,
        )
        event.listen(self.engine, "connect", _configure_sqlite)

    def create_if_missing(self) -> None:
        if self.in_memory:
            return
        path = Path(self.name)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Never open an existing file: closing it would drop this process's SQLite locks on it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))

    def adopt(self, connection: Connection) -> None:
        """Changes the file, so it runs only once the file is known to be ours."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL").close()
                return
            except exc.OperationalError as error:  # this statement ignores the busy time-out
                busy = getattr(error.orig, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not busy or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def begin_write(self, connection: Connection) -> str | None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return None

    def committed(self, connection: Connection, transaction: str | None) -> bool:
        return False


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.executescript("PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON; PRAGMA secure_delete=ON")


class PostgreSQL:
    # The server's clock, so that leases do not depend on the replicas' clocks agreeing.
    now = literal_column("CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)", Double)
    in_memory = False

    def __init__(self, address: str) -> None:
        try:
            url = make_url(address).set(drivername="postgresql+psycopg")
        except (ValueError, exc.ArgumentError):
            raise StoreError("the database URL is not like postgresql://user:password@host/name") from None
        self.name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        patience = {"connect_timeout": "5", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
        try:
            self.engine: Engine = create_engine(
                url.set(query={**patience, **url.query}),
                hide_parameters=True,
                pool_pre_ping=True,
                pool_size=READERS + 1,
            )
        except ImportError as error:
            raise MissingOptionalDependencyError("PostgreSQL", "postgres") from error

    def create_if_missing(self) -> None:
        """The database is the administrator's to create."""

    def adopt(self, connection: Connection) -> None:
        """The server's own settings are durable."""

    def begin_read(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_write(self, connection: Connection) -> str | None:
        """One writer at a time, as in SQLite. The server ends a writer that stalls with the lock."""
        return connection.exec_driver_sql(
            "SELECT CAST(pg_current_xact_id() AS TEXT),"
            " set_config('idle_in_transaction_session_timeout', '5000', true),"
            f" pg_advisory_xact_lock({_WRITE_LOCK})"
        ).scalar()

    def committed(self, connection: Connection, transaction: str | None) -> bool:
        """Whether a transaction went through although its connection broke during COMMIT."""
        # A crash can forget an uncommitted id, and pg_xact_status refuses ids from the future.
        status = connection.exec_driver_sql(
            "SELECT CASE WHEN id < pg_current_xact_id() THEN pg_xact_status(id) END"
            " FROM CAST(%s AS xid8) AS id",
            (transaction,),
        )
        return bool(status.scalar() == "committed")


Backend = SQLite | PostgreSQL


def backend_for(location: str | os.PathLike[str]) -> Backend:
    text = os.fspath(location)
    scheme, separator, _ = text.partition("://")
    if not text.strip():
        raise StoreError("the database path is empty")
    if not separator:
        return SQLite(text)
    if scheme.partition("+")[0] in ("postgresql", "postgres"):
        return PostgreSQL(text)
    raise StoreError(f"a database is a file path or a postgresql:// URL, not a {scheme}:// URL")


def store_error(backend: Backend, error: BaseException) -> BaseException:
    """A driver's error in our terms, retryable when the database is out of reach. Others pass through."""
    if not isinstance(error, exc.DBAPIError | exc.TimeoutError):
        return error
    outage = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
    cause = str(getattr(error, "orig", error)).partition("\n")[0]  # later lines can quote a row
    return StoreError(
        f"cannot use the database {backend.name}: {cause}",
        stage="store",
        retryable=outage or getattr(error, "connection_invalidated", False),
    )
