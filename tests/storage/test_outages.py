"""What the writer does when the database fails, and when it comes back."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading

import pytest
from sqlalchemy import event, text

from tunarag import SQLiteStore, StoreError
from tunarag.storage.changes import Changes, apply

STALLING = """
import os, signal, sys
from tunarag import SQLiteStore

def stall(connection):
    driver = connection.connection.driver_connection
    with driver.pipeline():
        driver.execute("SELECT 1").fetchall()
        os.kill(os.getpid(), signal.SIGSTOP)

SQLiteStore(sys.argv[1]).database.write(stall)
"""


def note(store, study_id, size=0):
    changes = Changes(study_id)
    changes.event("note", {"text": "x" * size})
    return store.database.awrite_together(apply, changes, patient=True)


def notes(store, study_id):
    return sum(found.type == "note" for found in store.list_events(study_id))


async def noticed(store):
    while store.database.outage is None:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@contextlib.contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def test_a_bad_write_fails_alone_and_is_no_outage(store, study):
    gate = threading.Event()
    store.database.awrite(lambda _: gate.wait())
    writes = [note(store, study.id), note(store, "no such study"), note(store, study.id)]
    writes.append(store.database.awrite(lambda c: c.execute(text("SELECT * FROM nowhere"))))
    gate.set()
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [type(result) for result in results] == [type(None), StoreError] * 2
    assert (notes(store, study.id), store.database.outage, results[3].retryable) == (2, None, False)


async def test_a_paid_result_waits_out_a_full_disk(tmp_path):
    with SQLiteStore(tmp_path / "studies.db") as store:
        study = store.create_study("study", {})
        with disk_full_at(2_000_000):
            waiting = note(store, study.id, 3_000_000)
            await noticed(store)
            with pytest.raises(StoreError) as refusal:
                await store.database.check()
            assert refusal.value.retryable
            assert store.get_study(study.id) == study
        await waiting
        assert (notes(store, study.id), store.database.outage) == (1, None)


async def test_a_server_crash_heals_without_reopening(postgres, postgres_url):
    with SQLiteStore(postgres_url) as store:
        study = store.create_study("study", {})
        postgres.crash()
        try:
            waiting = note(store, study.id)
            for use in (store.list_studies, lambda: store.create_study("refused", {})):
                with pytest.raises(StoreError) as refusal:
                    use()
                assert refusal.value.retryable
            store.database.patience_seconds = 0
            with pytest.raises(StoreError):
                await note(store, study.id)
        finally:
            postgres.start()
        await waiting
        assert (notes(store, study.id), store.list_studies(), store.database.outage) == (1, [study], None)


@pytest.mark.parametrize("went_through", [True, False])
async def test_a_commit_whose_answer_is_lost_counts_once(postgres_url, went_through):
    def cut_off(connection):
        driver = connection.connection.driver_connection
        if went_through:
            driver.commit()
        driver.close()

    with SQLiteStore(postgres_url) as store:
        study = store.create_study("study", {})
        event.listen(store.database.read(lambda c: c.engine), "commit", cut_off, once=True)
        waiting = note(store, study.id)
        await noticed(store)
        await waiting
        assert notes(store, study.id) == 1


def test_a_replica_that_stalls_in_a_write_does_not_block_the_others(postgres_url):
    with (
        SQLiteStore(postgres_url) as store,
        subprocess.Popen([sys.executable, "-c", STALLING, postgres_url]) as stalled,
    ):
        try:
            assert os.WSTOPSIG(os.waitpid(stalled.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
            assert store.create_study("unblocked", {}).name == "unblocked"
        finally:
            stalled.kill()
