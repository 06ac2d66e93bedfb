"""Server processes that stall, stop or run out of disk, in the middle of a batch."""

import os
import resource
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import staging
from tunarag import SQLiteStore

EXAMPLES = 12
LANES = 2


def execute(server, k, examples=EXAMPLES):
    body = {
        "request_id": f"request-{k}",
        "tunable_id": "app",
        "config": {"k": k},
        "examples": [{"example_id": f"q{number}"} for number in range(examples)],
        "batch_options": {"parallelism": LANES},
    }
    return server.client.post("/traigent/v1/execute", json=body)


def calls(folder, k):
    return Counter(name for name, _ in staging.calls(folder) if name.startswith(f"{k}/"))


def stall(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def test_a_batch_moves_to_the_other_replica_after_a_stall_and_after_sigterm(tmp_path, shared_db):
    options = "--shutdown-seconds", "1"
    with (
        ThreadPoolExecutor() as pool,
        SQLiteStore(shared_db) as store,
        staging.replicas(tmp_path, shared_db, 2, *options, LEASE_SECONDS="3") as (first, second),
    ):
        asked = pool.submit(execute, first, 1)
        staging.until(lambda: calls(tmp_path, 1).total() >= 6)
        # Between two commits: on SQLite, a process that stalls inside one keeps every writer waiting.
        store.database.write(lambda _: stall(first.process))
        answer = execute(second, 1)
        paid = calls(tmp_path, 1)
        first.process.send_signal(signal.SIGCONT)
        assert asked.result().content == answer.content
        assert (answer.json()["status"], len(paid)) == ("completed", EXAMPLES)
        assert calls(tmp_path, 1) == paid, "the replica that woke started another call"

        asked = pool.submit(execute, first, 2)
        staging.until(lambda: calls(tmp_path, 2))
        assert first.stop() == 0
        assert asked.result().json()["error"]["code"] == "SHUTTING_DOWN"
        assert execute(second, 2).json()["status"] == "completed"
        assert calls(tmp_path, 2).total() == EXAMPLES


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="filling another process's disk needs Linux")
def test_a_full_disk_starts_no_call_loses_no_sample_and_heals(tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def health():
        return server.client.get("/traigent/v1/health")

    with ThreadPoolExecutor() as pool, staging.replicas(tmp_path, tmp_path / "full.db", 1) as [server]:
        asked = pool.submit(execute, server, 1)
        staging.until(lambda: calls(tmp_path, 1))
        limit_files((tmp_path / "full.db-wal").stat().st_size)
        staging.until(lambda: health().status_code == 503)
        assert health().json()["status"] == "unhealthy"
        assert execute(server, 2).status_code == 503
        assert not asked.done()
        assert not calls(tmp_path, 2)

        limit_files(resource.RLIM_INFINITY)
        assert asked.result().json()["status"] == "completed"
        assert calls(tmp_path, 1).total() == EXAMPLES
        assert health().json()["status"] == "healthy"
