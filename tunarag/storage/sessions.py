"""The service's sessions. They hold nothing but their expiry."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, update

from tunarag.storage.leases import chunks
from tunarag.storage.rows import new_sample_id
from tunarag.storage.tables import sessions


class Sessions:
    """Each method is a write. `now` is the database's clock."""

    def __init__(self, now: ColumnElement[float], seconds: float) -> None:
        named = sessions.c.id.in_(bindparam("ids", expanding=True))
        alive = update(sessions).where(named, sessions.c.expires_at > now)
        self._renew = alive.values(expires_at=now + seconds).returning(sessions.c.id)
        self._insert = insert(sessions).values(expires_at=now + seconds)
        self._sweep = delete(sessions).where(sessions.c.expires_at <= now)

    def renew(self, connection: Connection, ids: Sequence[str]) -> list[bool]:
        """False for one that expired or was never issued."""
        alive = self._renewed(connection, ids)
        return [session_id in alive for session_id in ids]

    def renew_or_issue(self, connection: Connection, ids: Sequence[str | None]) -> list[str]:
        alive = self._renewed(connection, filter(None, ids))
        issued = [session_id if session_id and session_id in alive else new_sample_id() for session_id in ids]
        if new := [{"id": session_id} for session_id in issued if session_id not in alive]:
            connection.execute(self._insert, new)
        return issued

    def sweep(self, connection: Connection) -> None:
        """Deletes those that have expired."""
        connection.execute(self._sweep)

    def _renewed(self, connection: Connection, ids: Iterable[str]) -> set[str]:
        return {
            found for some in chunks(set(ids)) for found in connection.scalars(self._renew, {"ids": some})
        }
