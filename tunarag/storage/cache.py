"""A durable cache of bytes, with checksums, expiry and quarantine."""

import hashlib
import os
import time
from collections.abc import Callable
from typing import Any, Self

from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, insert, select, update

from tunarag.caching import CacheEntry, CacheKey, CacheLookup, CacheLookupStatus, CachePrivacy
from tunarag.checks import require_positive
from tunarag.storage.database import Database
from tunarag.storage.leases import chunks
from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import cache_entries as entries

_KEY_COLUMNS = "namespace", "digest", "format_version"
_delete_by_key = delete(entries).where(*(entries.c[name] == bindparam(name) for name in _KEY_COLUMNS))


class SQLiteCache:
    """Any thread may call it, and it can share a file with a store."""

    def __init__(
        self, path: str | os.PathLike[str] = ":memory:", *, clock: Callable[[], float] = time.time
    ) -> None:
        self._database = Database(path)
        self._clock = clock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def initialize(self) -> None:
        """The schema is ready from the start, so this only proves that the cache is open."""
        self._database.read(lambda connection: None)

    def close(self) -> None:
        self._database.close()

    def put(
        self,
        key: CacheKey,
        payload: bytes,
        *,
        privacy: CachePrivacy = CachePrivacy.STANDARD,
        ttl_seconds: float | None = None,
    ) -> CacheEntry:
        item = self._entry(key, payload, privacy, ttl_seconds), bytes(payload)
        return self._database.write(lambda connection: _put(connection, [item]))[0]

    async def aput(self, key: CacheKey, payload: bytes, *, privacy: CachePrivacy) -> CacheEntry:
        return await self._database.awrite_together(_put, (self._entry(key, payload, privacy, None), payload))

    def get(self, key: CacheKey) -> CacheLookup:
        found = self._verify(key, self._database.read(lambda connection: _get(connection, [key]))[0])
        if found.status is CacheLookupStatus.CORRUPT:
            self._database.write(lambda connection: _quarantine(connection, found))
        return found

    async def aget(self, key: CacheKey) -> CacheLookup:
        found = self._verify(key, await self._database.aread_together(_get, key))
        if found.status is CacheLookupStatus.CORRUPT:
            await self._database.awrite(lambda connection: _quarantine(connection, found))
        return found

    def delete(self, key: CacheKey) -> bool:
        return bool(self._delete(_has_key(key)))

    def prune(self, *, include_quarantined: bool = False) -> int:
        """Removes expired entries, and returns how many went."""
        quarantined = entries.c.quarantine_reason.is_not(None)
        expired = entries.c.expires_at <= self._clock()
        return self._delete(expired | quarantined if include_quarantined else expired & ~quarantined)

    def _delete(self, where: ColumnElement[bool]) -> int:
        return self._database.write(
            lambda connection: connection.execute(delete(entries).where(where)).rowcount
        )

    def _entry(self, key: CacheKey, payload: bytes, privacy: CachePrivacy, ttl: float | None) -> CacheEntry:
        if not isinstance(payload, bytes | bytearray | memoryview):
            raise TypeError("cache payload must be bytes")
        if ttl is not None:
            require_positive("ttl_seconds", ttl)
        now = self._clock()
        return CacheEntry(
            key, _checksum(payload), CachePrivacy(privacy), now, None if ttl is None else now + ttl
        )

    def _verify(self, key: CacheKey, row: AnyRow | None) -> CacheLookup:
        if row is None:
            return CacheLookup(key, CacheLookupStatus.MISS)
        status, payload, reason = CacheLookupStatus.HIT, None, None
        if row.quarantine_reason is not None:
            status, reason = CacheLookupStatus.QUARANTINED, row.quarantine_reason
        elif row.expires_at is not None and row.expires_at <= self._clock():
            status = CacheLookupStatus.EXPIRED
        elif not isinstance(row.payload, bytes) or _checksum(row.payload) != row.checksum:
            status, reason = CacheLookupStatus.CORRUPT, "checksum mismatch"
        else:
            payload = row.payload
        privacy = CachePrivacy(row.privacy)
        return CacheLookup(
            key, status, payload, row.checksum, privacy, row.created_at, row.expires_at, reason
        )


def _checksum(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()


def _key_columns(key: CacheKey) -> dict[str, Any]:
    return {name: getattr(key, name) for name in _KEY_COLUMNS}


def _has_key(key: CacheKey) -> ColumnElement[bool]:
    return and_(*(entries.c[name] == value for name, value in _key_columns(key).items()))


def _put(connection: Connection, items: list[tuple[CacheEntry, bytes]]) -> list[CacheEntry]:
    latest = {entry.key: (entry, payload) for entry, payload in items}
    connection.execute(_delete_by_key, [_key_columns(key) for key in latest])
    rows = [
        {
            **_key_columns(entry.key),
            "payload": payload,
            "checksum": entry.checksum,
            "privacy": entry.privacy.value,
            "created_at": entry.created_at,
            "expires_at": entry.expires_at,
        }
        for entry, payload in latest.values()
    ]
    connection.execute(insert(entries), rows)
    return [entry for entry, _ in items]


def _get(connection: Connection, keys: list[CacheKey]) -> list[AnyRow | None]:
    query = select(entries).where(entries.c.namespace.in_({key.namespace for key in keys}))
    found = {
        (row.namespace, row.digest, row.format_version): row
        for digests in chunks(key.digest for key in keys)
        for row in connection.execute(query.where(entries.c.digest.in_(digests)))
    }
    return [found.get((key.namespace, key.digest, key.format_version)) for key in keys]


def _quarantine(connection: Connection, found: CacheLookup) -> None:
    # A `put` since the read may have mended the entry.
    unchanged = _has_key(found.key) & (entries.c.created_at == found.created_at)
    connection.execute(update(entries).where(unchanged).values(quarantine_reason=found.reason))
