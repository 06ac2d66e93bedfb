"""Finds samples that were already paid for, in a store or in a cache."""

import json
from typing import Any, Protocol

from tunarag.caching import CacheKey, CachePrivacy
from tunarag.config import CachePolicy
from tunarag.contracts import Cache
from tunarag.execution.jobs import Ran
from tunarag.storage.cache import SQLiteCache
from tunarag.storage.database import Database
from tunarag.storage.rows import Sample, StoredSample, pack, unpack
from tunarag.storage.samples import find_reusable
from tunarag.storage.store import SQLiteStore
from tunarag.threads import in_thread

_KEPT = "latency_seconds", "cost", "input_tokens", "output_tokens", "output_digest"


class UnreadableEntry(Exception):
    """A cache gave bytes that are not a sample. The cause says why."""


class Reuse(Protocol):
    async def find(self, key: str) -> StoredSample | None: ...

    async def keep(self, key: str, ran: Ran) -> None: ...


def reuse_from(cache: Cache | SQLiteStore | None, policy: CachePolicy) -> Reuse | None:
    reads = policy in (CachePolicy.READ_ONLY, CachePolicy.READ_WRITE)
    writes = policy in (CachePolicy.WRITE_ONLY, CachePolicy.READ_WRITE)
    if isinstance(cache, SQLiteStore):
        return StoreReuse(cache.database) if reads else None
    return CacheReuse(cache, reads, writes) if cache is not None and (reads or writes) else None


class StoreReuse:
    """Any sample in a database, whichever study paid for it."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, key: str) -> StoredSample | None:
        return await self._database.aread_together(find_reusable, key)

    async def keep(self, key: str, ran: Ran) -> None:
        """The runner has already stored it."""


class CacheReuse:
    """An entry is a line of JSON with the sample's numbers and scores, and then its encoded output."""

    def __init__(self, cache: Cache, reads: bool, writes: bool) -> None:
        self._cache = cache
        self._reads = reads
        self._writes = writes
        # A subclass may override `get` or `put`, so only the class itself takes the batched path.
        self._batched = cache if type(cache) is SQLiteCache else None

    async def find(self, key: str) -> StoredSample | None:
        if not self._reads:
            return None
        name = _cache_key(key)
        found = await (self._batched.aget(name) if self._batched else in_thread(self._cache.get, name))
        if not found.is_hit or found.payload is None:
            return None
        try:
            head, _, body = found.payload.partition(b"\n")
            entry = json.loads(head)
            sample = Sample("", "", "", "", **{field: entry[field] for field in _KEPT})
            scores = {score: unpack(packed) for score, packed in entry["scores"].items()}
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise UnreadableEntry from error
        return StoredSample(sample, body or None, scores)

    async def keep(self, key: str, ran: Ran) -> None:
        if not self._writes:
            return
        entry: dict[str, Any] = {field: getattr(ran.sample, field) for field in _KEPT}
        entry["scores"] = {score: pack(metrics) for score, metrics in ran.output.scores.items()}
        payload = json.dumps(entry).encode() + b"\n" + (ran.output.body or b"")
        if self._batched:
            await self._batched.aput(_cache_key(key), payload, privacy=CachePrivacy.SENSITIVE)
        else:
            await in_thread(self._cache.put, _cache_key(key), payload, privacy=CachePrivacy.SENSITIVE)


def _cache_key(key: str) -> CacheKey:
    return CacheKey("sample", key)
