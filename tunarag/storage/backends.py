"""All that differs between SQLite and PostgreSQL."""

import contextlib
import os
import sqlite3
import time
import uuid
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Double,
    Engine,
    create_engine,
    event,
    exc,
    literal_column,
    make_url,
    select,
    text,
)
from sqlalchemy.pool import StaticPool

from tunarag.errors import MissingOptionalDependencyError, StoreError
from tunarag.storage.tables import writers

READERS = 8
_BUSY_SECONDS = 30.0
_QUICK_REWRITE_BYTES = 128 * 2**20
_WRITE_LOCK = int.from_bytes(b"tunarag")
_LOCK_TIMED_OUT = "55P03"
_TAKE_LOCK = f"""
    SELECT set_config('idle_in_transaction_session_timeout', '5s', true),
        set_config('lock_timeout', '1s', true),
        pg_advisory_xact_lock({_WRITE_LOCK}),
        set_config('lock_timeout', '{_BUSY_SECONDS:.0f}s', true)"""
# The idle time-out misses a client that stalls halfway through sending a batch or reading a result.
_END_STALLED_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {_WRITE_LOCK}
        AND datname = current_database() AND wait_event_type = 'Client'
        AND state_change < clock_timestamp() - INTERVAL '5 seconds'"""
_MARK = text("""
    INSERT INTO writers VALUES (:id, :commit_id, :committed_at)
    ON CONFLICT (id) DO UPDATE SET commit_id = excluded.commit_id, committed_at = excluded.committed_at""")


class SQLite:
    now = literal_column("((julianday('now') - 2440587.5) * 86400.0)", Double)

    def __init__(self, path: str) -> None:
        self.in_memory = path == ":memory:"
        self.name = path if self.in_memory else str(Path(path).expanduser().absolute())
        pool = {"poolclass": StaticPool} if self.in_memory else {"pool_size": READERS + 1}
        self.engine = create_engine(
            URL.create("sqlite", database=self.name),
            connect_args={
                "isolation_level": None,
                "check_same_thread": False,
                "timeout": _BUSY_SECONDS,
                "cached_statements": 512,  # a bulk insert is another statement for each number of rows
            },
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

    def begin_write(self, connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def mark(self, connection: Connection) -> str | None:
        """A file's COMMIT always says whether it went through."""
        return None

    def committed(self, connection: Connection, commit_id: str | None) -> bool:
        return False

    def compact(self, in_use: bool) -> bool:
        """Rewrites the file. Even with secure_delete, a row that once moved leaves a copy in its old page."""
        if self.in_memory:
            return True
        rewritten = False
        with contextlib.closing(sqlite3.connect(self.name, timeout=_BUSY_SECONDS)) as connection:
            if not in_use or os.path.getsize(self.name) <= _QUICK_REWRITE_BYTES:  # writers wait for it
                with contextlib.suppress(sqlite3.OperationalError):  # the disk has no room for the copy
                    connection.execute("VACUUM")
                    rewritten = True
            # A checkpoint keeps writers out while it waits for readers, so each try waits only a moment.
            connection.execute("PRAGMA busy_timeout=200")
            for _ in range(25):
                with contextlib.suppress(sqlite3.OperationalError):
                    if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                        return rewritten
                time.sleep(0.2)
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
        self._writer_id = uuid.uuid4().hex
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

    def begin_write(self, connection: Connection) -> None:
        """One writer at a time, as in SQLite. One that stalls with the lock loses its connection."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection.exec_driver_sql(_TAKE_LOCK)
                return
            except exc.OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != _LOCK_TIMED_OUT or time.monotonic() > deadline:
                    raise
                connection.rollback()
                connection.exec_driver_sql(_END_STALLED_WRITER)

    def mark(self, connection: Connection) -> str | None:
        """Names the transaction for `committed`. The server's own ids will not do: a crash reissues them."""
        commit_id = uuid.uuid4().hex
        connection.execute(
            _MARK, {"id": self._writer_id, "commit_id": commit_id, "committed_at": time.time()}
        )
        return commit_id

    def committed(self, connection: Connection, commit_id: str | None) -> bool:
        """Whether a transaction went through although its connection broke during COMMIT."""
        last = connection.scalar(select(writers.c.commit_id).where(writers.c.id == self._writer_id))
        return bool(last == commit_id)

    def compact(self, in_use: bool) -> bool:
        """The server's vacuum and log retention are the administrator's."""
        return True


Backend = SQLite | PostgreSQL


def backend_for(location: str | os.PathLike[str]) -> Backend:
    address = os.fspath(location)
    scheme, separator, _ = address.partition("://")
    if not address.strip():
        raise StoreError("the database path is empty")
    if not separator:
        return SQLite(address)
    if scheme.partition("+")[0] in ("postgresql", "postgres"):
        return PostgreSQL(address)
    raise StoreError(f"a database is a file path or a postgresql:// URL, not a {scheme}:// URL")


def store_error(backend: Backend, error: BaseException) -> BaseException:
    """A driver's error in our terms, retryable when the database is out of reach. Others pass through."""
    if not isinstance(error, exc.DBAPIError | exc.TimeoutError):
        return error
    cause = str(getattr(error, "orig", error)).partition("\n")[0]  # later lines can quote a row
    return StoreError(
        f"cannot use the database {backend.name}: {cause}",
        stage="store",
        retryable=isinstance(error, exc.TimeoutError) or _is_outage(error),
    )


def _is_outage(error: exc.DBAPIError) -> bool:
    # The drivers also say operational when a statement is wrong or too big, which no wait cures.
    sqlstate = getattr(error.orig, "sqlstate", None) or ""
    if sqlstate.startswith("54") or getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
        return False
    demoted = sqlstate == "25006"  # the server became read-only, as in a failover
    return (
        isinstance(error, exc.OperationalError | exc.InterfaceError)
        or error.connection_invalidated
        or demoted
    )
