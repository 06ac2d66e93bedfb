"""The real SDK tunes through the proxy while replicas are killed and the database crashes.

    python -m benchmarks.chaos [--db sqlite] [--kills 20] [--seed 0]

The seed fixes which replica dies and when. It fails if an acknowledged result was lost or changed, or if a
stored sample ran again.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from sqlalchemy import select

from tests.support import staging
from tests.support.postgres import Postgres
from tunarag import SQLiteStore
from tunarag.outputs import decode_output
from tunarag.storage.tables import outputs, samples, trials


def run(folder, db, postgres, kills, seed, examples=48, **env):
    """`postgres` is the server to crash, if the database has one."""
    chance = random.Random(seed)
    crash_after = chance.randrange(kills) if postgres else None
    with (
        staging.replicas(folder, db, **env) as servers,
        staging.proxy(folder, [server.url for server in servers]) as client,
        staging.sdk(folder, str(client.base_url), examples, batch=8) as driver,
    ):

        def wait_for_calls():
            goal = len(staging.calls(folder)) + chance.randint(1, 24)
            staging.until(lambda: len(staging.calls(folder)) >= goal or driver.poll() is not None)
            time.sleep(chance.uniform(0, 0.2))

        for kill in range(kills):
            wait_for_calls()
            victim = chance.choice(servers)
            victim.kill()
            victim.start().wait()
            if kill == crash_after:
                wait_for_calls()
                postgres.crash()
                postgres.start()
        assert driver.poll() is None, f"the SDK ended early: {(folder / 'sdk.log').read_text()[-3000:]}"
        (folder / "stop").touch()
        driver.wait(600)
        return check(folder, db, client)


def check(folder, db, client):
    exchanges = [
        each for each in staging.records(folder / "exchanges.jsonl") if "keep-alive" not in each["path"]
    ]
    acknowledged = [each for each in exchanges if each["status"] == 200]
    for each in acknowledged:
        replayed = client.post(each["path"], content=each["request"])
        assert replayed.text == each["response"], "an acknowledged response changed"

    query = select(samples.c.id, trials.c.candidate, samples.c.example_id, outputs.c.body)
    with SQLiteStore(db) as store:
        rows = store.database.read(
            lambda c: c.execute(query.select_from(samples.join(trials).join(outputs))).all()
        )
    stored = {
        id: (f"{candidate['k']}/{example}", decode_output(body)) for id, candidate, example, body in rows
    }
    calls = staging.calls(folder)
    assert len(dict(stored.values())) == len(stored), "a sample was stored twice"
    assert set(stored.values()) <= dict(calls).items(), "a stored sample ran again"

    scored = 0
    for each in acknowledged:
        request, response = json.loads(each["request"]), json.loads(each["response"])
        assert all(item["output_id"] in stored for item in response.get("outputs", ())), "an output was lost"
        for item, result in zip(request.get("evaluations", ()), response.get("results", ()), strict=True):
            expected = int(stored[item["output_id"]][1][:8], 16) / 2**32
            assert result["metrics"]["accuracy"] == expected, "a score is not that of the stored output"
            scored += 1
    rounds = staging.records(folder / "rounds.jsonl")
    return {
        "responses": dict(Counter(f"{each['protocol']} {each['status']}" for each in exchanges)),
        "samples stored": len(stored),
        "samples scored": scored,
        "calls repaid": len(calls) - len(dict(calls)),
        "trials": dict(Counter(status for each in rounds for status in each["statuses"])),
        "rounds": len(rounds),
        "rounds with a winner": sum(bool(each["best"]) for each in rounds),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", choices=("postgres", "sqlite"), default="postgres")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.db == "sqlite":
            print(run(Path(name), f"{name}/chaos.db", None, options.kills, options.seed))
        else:
            with Postgres() as server:
                print(run(Path(name), server.new_database(), server, options.kills, options.seed))
