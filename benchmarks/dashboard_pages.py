"""Times the dashboard's pages on large stores: python -m benchmarks.dashboard_pages [FOLDER]"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.support.stored_studies import FAILED, StoredStudy
from tunarag import SQLiteStore
from tunarag_service.dashboard.access import Access
from tunarag_service.dashboard.routes import add_dashboard

SHAPES = (100, 1000), (1000, 100), (2, 50_000)
SMALL_STUDIES = 2000
RUNS = 5


def fill(store):
    chance = random.Random(0)
    for _ in range(SMALL_STUDIES):
        StoredStudy(store=store).trial([1.0] * 5)
    for trials, examples in SHAPES:
        study = StoredStudy(store=store)
        for number in range(trials):
            scores = [
                FAILED if chance.random() < 0.01 else {"quality": chance.random(), "recall": chance.random()}
                for _ in range(examples)
            ]
            usage = {"cost": chance.random() / 100, "latency_seconds": chance.random()}
            settings = {"n": number, "k": number % 7, "model": "abc"[number % 3]}
            study.trial(scores, settings, sample={**usage, "input_tokens": 900, "output_tokens": 40})


def report(store, label, path):
    """A first visit finds nothing kept from an earlier one."""
    times = []
    for _ in range(RUNS):
        app = Starlette()
        add_dashboard(app, store.database, Access("token"))
        client = TestClient(app, headers={"Authorization": "Bearer token"})
        for _ in range(2):
            wall, cpu = time.perf_counter(), time.process_time()
            client.get(path).raise_for_status()
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
    first, again = ([statistics.median(clock) for clock in zip(*times[n::2], strict=True)] for n in (0, 1))
    print(
        f"{label:32} first {first[0]:.2f} s (CPU {first[1]:.2f}), again {again[0]:.2f} s (CPU {again[1]:.2f})"
    )


def main(folder):
    with SQLiteStore(Path(folder, "large.db")) as store:
        if not store.list_studies():
            fill(store)
        report(store, f"list of {SMALL_STUDIES + len(SHAPES)} studies", "/ui")
        for (trials, examples), study in zip(SHAPES, store.list_studies()[-len(SHAPES) :], strict=True):
            for page in ("", "/trials/1", "/compare?trial=0&trial=1", "/errors"):
                name = page[1:].partition("?")[0] or "study"
                report(store, f"{trials} x {examples}: {name}", f"/ui/studies/{study.id}{page}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
