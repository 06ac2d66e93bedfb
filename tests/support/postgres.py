"""A real PostgreSQL on loopback, and fixtures that give each test an empty database.

`postgres_url` is a new database on the run's one server. `shared_db` is a SQLite file and then such a URL.
A test that stops `postgres` must start it again.
"""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

_NOBODY = 65534


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def programs():
    """The folder that holds the server's programs, or None. Debian keeps it off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Postgres:
    """The tests crash the server but never the machine, so they need no `fsync`. A timing does."""

    def __init__(self, fsync=False):
        self._fsync = fsync
        self.port = free_port()
        self._names = (f"test{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's own folders.
        self._user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        self._folder = Path(tempfile.mkdtemp(prefix="tunarag-postgres-"))
        if self._user:
            os.chown(self._folder, _NOBODY, _NOBODY)

    def __enter__(self):
        self._run(
            "initdb", "--username=tunarag", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\n"
                f"fsync={self._fsync}\n"
            )
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def crash(self):
        """Stops without a checkpoint or a goodbye to the clients, so that the next start recovers."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        """The URL of an empty schema, which is far quicker to make and remove than a whole database."""
        import psycopg

        url, name = f"postgresql://tunarag@127.0.0.1:{self.port}/postgres", next(self._names)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def _run(self, program, *arguments):
        done = subprocess.run(
            [programs() / program, "--pgdata=data", *arguments],
            cwd=self._folder,
            capture_output=True,
            text=True,
            **self._user,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


@pytest.fixture(scope="session")
def postgres():
    if programs() is None:
        pytest.skip(
            "PostgreSQL is not installed, so its tests did not run (Debian: apt-get install postgresql)"
        )
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgres"])
def shared_db(request, tmp_path):
    """Somewhere that several processes can open."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "studies.db")
