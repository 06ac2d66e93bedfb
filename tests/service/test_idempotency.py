import asyncio

from tests.service.harness import CONFIG, Pipeline, evaluate_body, execute_body, ids, tunable, until
from tunarag import MetricEvaluator
from tunarag.storage.retention import delete_studies, prune


def write(api, sql):
    api.store.database.write(lambda connection: connection.exec_driver_sql(sql) and None)


async def test_duplicates_on_any_replica_run_once_and_get_the_same_bytes(serve, shared_db):
    pipeline, scored = Pipeline(seconds=0.02), []
    judge = MetricEvaluator("accuracy", lambda output, example: scored.append(example.id) or 1, identity="v1")
    replicas = [await serve(tunable(pipeline, evaluators=[judge]), db=shared_db) for _ in range(3)]
    body = execute_body(ids(3))
    for name, calls in (("execute", pipeline.calls), ("evaluate", scored)):
        answers = await asyncio.gather(*(replicas[turn % 2].send(name, body) for turn in range(10)))
        answers.append(await replicas[2].send(name, body | {"timeout_ms": 5000}))
        assert len({answer.content for answer in answers}) == 1 and sorted(calls) == ids(3)
        if name == "execute":
            body = evaluate_body(answers[0].json(), request_id=body["request_id"])


async def test_another_payload_gets_409_and_another_id_runs_afresh(serve):
    pipeline = Pipeline()
    pipeline.open.clear()
    api = await serve(tunable(pipeline))
    body = execute_body(["q00"])
    first = asyncio.create_task(api.ok("execute", body))
    await until(lambda: pipeline.calls)
    for change in ({"config": CONFIG | {"top_k": 4}}, {"examples": [{"example_id": "q01"}]}):
        assert (await api.refused("execute", body | change))[0] == (409, "IDEMPOTENCY_CONFLICT")
        pipeline.open.set()
        await first
    assert await api.ok("execute", body | {"config": dict(reversed(CONFIG.items()))}) == await first
    assert len(api.rows("SELECT id FROM trials")) == 1
    assert (await api.execute(["q00"]))["outputs"] != (await first)["outputs"] and len(pipeline.calls) == 2
    scoring = evaluate_body(await first)
    await api.ok("evaluate", scoring)
    assert (await api.refused("evaluate", scoring | {"execution_id": None}))[0][0] == 409


async def test_the_work_goes_on_after_a_time_out_or_a_disconnect(serve):
    pipeline = Pipeline(seconds=0.02)
    api = await serve(tunable(pipeline))
    body = execute_body(ids(20), timeout_ms=10)
    for _ in range(2):
        assert (await api.refused("execute", body))[0] == (408, "REQUEST_TIMEOUT")
    leaving = asyncio.create_task(api.send("execute", body | {"timeout_ms": 60_000}))
    await until(lambda: len(pipeline.calls) > 8)
    leaving.cancel()
    await until(lambda: len(pipeline.calls) == 20)
    assert (await api.ok("execute", body | {"timeout_ms": 60_000}))["status"] == "completed"
    assert pipeline.calls == ids(20)


async def test_a_replica_that_stalls_and_wakes_cannot_overwrite_the_result(serve):
    stalled, healthy = Pipeline(), Pipeline()
    stalled.open.clear()
    one, other = await serve(tunable(stalled)), await serve(tunable(healthy))
    body = execute_body(ids(3))
    waking = asyncio.create_task(one.ok("execute", body))
    await until(lambda: stalled.calls)
    one.store.database.leases.held.clear()
    write(one, "UPDATE requests SET lease_expires_at = 0")
    result = await other.ok("execute", body)
    stalled.open.set()
    assert await waking == result and stalled.calls == ["q00"]
    assert len(one.rows("SELECT id FROM samples")) == 3
    assert round((await one.ok("health"))["details"]["spent_usd"], 9) == 0.04


async def test_a_stopping_replica_hands_over_what_it_has_not_run(serve):
    pipeline = Pipeline(seconds=0.03)
    one, other = await serve(tunable(pipeline), shutdown_seconds=0.4), await serve(tunable(pipeline))
    body = execute_body(ids(20))
    cut = asyncio.create_task(one.refused("execute", body))
    await until(lambda: pipeline.calls)
    one.service.drain()
    assert (await one.refused("execute", execute_body(["q50"])))[0] == (503, "SHUTTING_DOWN")
    assert (await one.client.get("/healthz")).status_code == 503
    assert (await cut)[0] == (503, "SHUTTING_DOWN")
    assert (await other.ok("execute", body | {"timeout_ms": 5000}))["status"] == "completed"
    assert pipeline.calls == ids(20)


async def test_a_pruned_request_is_refused_and_never_run_again(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline))
    body = execute_body(["q00"])
    await api.ok("execute", body)
    prune(api.store.database, 0)
    assert (await api.refused("execute", body))[0] == (409, "REQUEST_PRUNED")
    assert pipeline.calls == ["q00"]


async def test_a_study_deleted_under_the_server_starts_anew(serve):
    pipeline = Pipeline()
    api, other = await serve(tunable(pipeline)), await serve(tunable(pipeline))
    await api.execute(["q00"])
    await other.execute(["q01"])
    delete_studies(api.store.database, [api.store.list_studies()[0].id])
    await other.evaluate(await api.execute(["q02"]))
    assert pipeline.calls == ids(3) and api.rows("SELECT metrics FROM samples") == [('{"accuracy":1.0}',)]


async def test_an_outage_gives_503_starts_no_call_loses_nothing_and_heals(serve, postgres, postgres_url):
    pipeline = Pipeline()
    pipeline.open.clear()
    api = await serve(tunable(pipeline), db=postgres_url)
    under_way = asyncio.create_task(api.execute(ids(2)))
    await until(lambda: pipeline.calls)
    postgres.crash()
    try:
        pipeline.open.set()
        health = await api.send("health")
        assert (health.status_code, health.json()["status"]) == (503, "unhealthy")
        refused = execute_body(["q50"])
        assert (await api.refused("execute", refused))[0] == (503, "STORE_UNAVAILABLE")
        assert (await api.client.get("/metrics")).status_code == 200
        assert pipeline.calls == ["q00"]
    finally:
        postgres.start()
    assert (await under_way)["status"] == (await api.ok("execute", refused))["status"] == "completed"
    assert (await api.ok("health"))["status"] == "healthy" and pipeline.calls == [*ids(2), "q50"]


async def test_a_busy_server_also_notices_an_outage(serve, postgres, postgres_url):
    pipeline = Pipeline()
    pipeline.open.clear()
    api = await serve(tunable(pipeline), db=postgres_url)
    flood = asyncio.gather(*(api.execute([name]) for name in ids(20)))
    await until(lambda: pipeline.in_flight == 20)
    assert (await api.ok("health"))["details"] == {"spent_usd": 0, "queued_examples": 20}
    postgres.crash()
    try:
        await asyncio.sleep(1)
        assert (await api.send("health")).status_code == 503
    finally:
        postgres.start()
    pipeline.open.set()
    await flood
