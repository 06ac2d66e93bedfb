import asyncio

import pytest
from sqlalchemy import update

from tunarag import CacheKey, CacheLookupStatus, CachePrivacy, SQLiteCache, SQLiteStore
from tunarag.storage.tables import cache_entries

KEY = CacheKey.from_parts("answers", "question", {"k": 1})


@pytest.fixture
def cache(location, clock):
    with SQLiteCache(location, clock=clock) as opened:
        yield opened


def test_put_get_replace_and_delete(cache):
    assert cache.get(KEY).status is CacheLookupStatus.MISS
    cache.put(KEY, b"old", ttl_seconds=1)
    entry = cache.put(KEY, bytearray(b"\0new"), privacy=CachePrivacy.RESTRICTED)
    found = cache.get(KEY)
    assert (found.payload, found.privacy, found.expires_at) == (b"\0new", CachePrivacy.RESTRICTED, None)
    assert found.checksum == entry.checksum
    assert not cache.get(CacheKey("other", KEY.digest)).is_hit
    assert not cache.get(CacheKey(KEY.namespace, KEY.digest, 2)).is_hit
    assert [cache.delete(KEY), cache.delete(KEY)] == [True, False]
    with pytest.raises(TypeError):
        cache.put(KEY, "text")
    with pytest.raises(ValueError):
        cache.put(KEY, b"", ttl_seconds=0)


def test_an_entry_expires_at_its_time_and_is_then_pruned(cache, clock):
    cache.put(KEY, b"", ttl_seconds=5)
    clock.now = 104.9
    assert (cache.get(KEY).payload, cache.prune()) == (b"", 0)
    clock.now = 105
    found = cache.get(KEY)
    assert (found.status, found.payload, found.reason) == (CacheLookupStatus.EXPIRED, None, None)
    assert (cache.prune(), cache.get(KEY).status) == (1, CacheLookupStatus.MISS)


async def test_lookups_made_together_each_get_their_own_entry(cache):
    keys = [CacheKey.from_parts("answers", number) for number in range(50)]
    await asyncio.gather(
        *(cache.aput(k, k.digest.encode(), privacy=CachePrivacy.STANDARD) for k in keys[::2])
    )
    found = await asyncio.gather(*map(cache.aget, keys))
    assert [lookup.payload for lookup in found[::2]] == [key.digest.encode() for key in keys[::2]]
    assert not any(lookup.is_hit for lookup in found[1::2])


def test_a_damaged_entry_is_quarantined_until_it_is_replaced_or_pruned(shared_db):
    def damage():
        store.database.write(lambda c: c.execute(update(cache_entries).values(payload=b"rot")))

    with SQLiteCache(shared_db) as cache, SQLiteStore(shared_db) as store:
        cache.put(KEY, b"good")
        damage()
        assert [(found.status, found.payload) for found in (cache.get(KEY), cache.get(KEY))] == [
            (CacheLookupStatus.CORRUPT, None),
            (CacheLookupStatus.QUARANTINED, None),
        ]
        cache.put(KEY, b"mended")
        assert cache.get(KEY).payload == b"mended"
        damage()
        cache.get(KEY)
        assert [cache.prune(), cache.prune(include_quarantined=True)] == [0, 1]
