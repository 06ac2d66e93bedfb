"""Which databases are opened, by how many processes at once, and who may read them."""

import contextlib
import sqlite3
import stat
import subprocess
import sys

import pytest
from sqlalchemy import update

from tests.support.postgres import free_port
from tunarag import SQLiteCache, SQLiteStore, StoreError
from tunarag.storage.tables import version

V03_STORE = "schema_version studies trials trial_attempts metric_values usage_records study_events"
TOGETHER = """
import multiprocessing, sys
from tunarag import SQLiteStore

def use(name):
    ready.wait()
    with SQLiteStore(sys.argv[1]) as store:
        for _ in range(10):
            store.list_studies() if name == "reader" else store.create_study(name, {})

forks = multiprocessing.get_context("fork")
ready = forks.Barrier(5)
with forks.Pool(5) as pool:
    pool.map(use, [*"abcd", "reader"], chunksize=1)
"""


@pytest.mark.parametrize("opener", [SQLiteStore, SQLiteCache])
@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        (V03_STORE, "tunarag-python 0.3"),
        ("cache_schema_version cache_entries", "tunarag-python 0.3"),
        ("studies invoices", "another program"),
        (None, "not a database"),
    ],
)
def test_someone_elses_file_is_refused_untouched(tmp_path, opener, tables, reason):
    path = tmp_path / "theirs.db"
    if tables is None:
        path.write_text("question,answer\n" * 100)
    else:
        with contextlib.closing(sqlite3.connect(path)) as connection:
            connection.executescript("".join(f"CREATE TABLE {name} (id);" for name in tables.split()))
    before = path.read_bytes()
    with pytest.raises(StoreError, match=reason) as refusal:
        opener(path)
    assert not refusal.value.retryable
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_someone_elses_server_database_is_refused_untouched(postgres_url):
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE TABLE invoices (id int)")
        with pytest.raises(StoreError, match="another program"):
            SQLiteStore(postgres_url)
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        assert tables.fetchall() == [("invoices",)]


def test_a_newer_schema_is_refused(shared_db):
    with SQLiteStore(shared_db) as store:
        store.database.write(lambda c: c.execute(update(version).values(version_num="9999")))
    with pytest.raises(StoreError, match="newer schema"):
        SQLiteStore(shared_db)


def test_new_files_are_private(tmp_path):
    folder = tmp_path / "new"
    with SQLiteStore(folder / "studies.db") as store:
        store.create_study("private", {})
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}
    assert modes == {"new": 0o700, "studies.db": 0o600, "studies.db-wal": 0o600, "studies.db-shm": 0o600}


def test_a_bad_location_is_named_without_its_password(tmp_path):
    (tmp_path / "file").touch()
    for location, reason in {
        "": "empty",
        tmp_path: "unable to open",
        tmp_path / "file" / "studies.db": "cannot create",
        "mysql://me:hunter2@127.0.0.1/db": "not a mysql",
        "postgresql://me:hunter2@127.0.0.1:port/db": "URL is not like",
        f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db?password=hunter2": "127.0.0.1",
    }.items():
        with pytest.raises(StoreError, match=reason) as refusal:
            SQLiteStore(location)
        assert "hunter2" not in str(refusal.value)


def test_four_processes_create_and_write_one_database_while_a_fifth_reads(shared_db):
    subprocess.run([sys.executable, "-c", TOGETHER, shared_db], check=True)
    with SQLiteStore(shared_db) as store:
        assert sorted(study.name for study in store.list_studies()) == sorted("abcd" * 10)
