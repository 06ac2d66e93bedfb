import asyncio
import json
import os

import httpx
import pytest
from fastapi import FastAPI
from sqlalchemy import event

from tests.service.harness import Pipeline, execute_body, ids, tunable, until
from tunarag import Exploration, MetricEvaluator, UsageRecord
from tunarag.metering import current_meter
from tunarag_service import create_app

EXECUTE = "/traigent/v1/execute"


async def test_everything_but_healthz_needs_the_token(serve):
    api = await serve(tunable())
    for header in ("", "tok", "Bearer", "Bearer to", "Basic tok"):
        for path in (
            "/traigent/v1/health",
            "/tunables/rag/traigent/v1/benchmarks",
            "/metrics",
            "/openapi.json",
        ):
            response = await api.client.get(path, headers={"Authorization": header})
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await api.client.get("/healthz", headers={"Authorization": ""})).json() == {"status": "ok"}
    await api.ok("health", headers={"Authorization": "bearer tok"})


async def test_without_a_token_only_loopback_hosts_and_json_pass(serve):
    api = await serve(tunable(), no_auth=True)
    for host, status in (("localhost:80", 200), ("[::1]:9", 200), ("localhost.example", 403), ("[", 403)):
        assert (await api.send("health", headers={"Host": host, "Authorization": ""})).status_code == status
    form = await api.client.post(EXECUTE, content=json.dumps(execute_body(["q00"])))
    assert form.status_code == 400 and "Content-Type" in form.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"timeout_ms": NaN}', "not valid JSON"),
        (b'{"request_id": "\\ud800"}', "not valid JSON"),
        (b'{"config": ' + b"[" * 100_000, "recursion limit"),
        (b'{"examples": [' + b"{}," * 200_000, "opening brackets"),
        (json.dumps(execute_body([])).encode(), "examples: List should have at least 1"),
        (json.dumps(execute_body(["q00"], request_id=None)).encode(), "request_id"),
        (json.dumps(execute_body(["q00"], parallelism=0)).encode(), "batch_options.parallelism"),
        (json.dumps(execute_body(ids(11))).encode(), "11 examples are over the limit of 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_body_gets_400_before_any_call(serve, content, cause):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), max_batch_size=10)
    response = await api.client.post(EXECUTE, content=content)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
    assert not pipeline.calls


async def test_the_deepest_body_that_is_read_is_an_item_error_at_worst(serve):
    deep = json.loads("[" * 190 + "]" * 190)
    api = await serve(tunable())
    assert (await api.execute([{"example_id": "x", "data": {"question": "q", "m": deep}}]))["error"]
    scored = await api.evaluate([{"example_id": "q00", "output": {"answer": deep}, "target": {"m": deep}}])
    assert scored["error"]


async def test_an_oversize_body_is_refused_while_it_is_read(serve):
    api = await serve(tunable(), max_body_bytes=2500)
    sent = 0

    async def endless():
        nonlocal sent
        while sent := sent + 1:
            yield b" " * 1000

    assert (await api.client.post(EXECUTE, content=endless())).status_code == 413 and sent == 3
    declared = await api.client.post(EXECUTE, content=endless(), headers={"Content-Length": "2501"})
    assert declared.json()["error"]["code"] == "PAYLOAD_TOO_LARGE" and sent == 3


async def test_a_full_queue_answers_429_and_starves_neither_evaluate_nor_health(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), max_queue=10, concurrency=2)
    earlier = await api.execute(ids(2))
    pipeline.open.clear()
    flood = asyncio.create_task(api.execute(ids(10), parallelism=10))
    await until(lambda: pipeline.in_flight == 2)
    body = execute_body(["q50"])
    shed = await api.send("execute", body)
    assert (shed.status_code, shed.headers["Retry-After"]) == (429, "1")
    assert (await api.evaluate(earlier))["status"] == "completed"
    assert (await api.ok("health"))["status"] == "degraded"
    pipeline.open.set()
    await flood
    assert (await api.ok("execute", body))["status"] == "completed" and pipeline.most_in_flight == 2


async def test_the_spend_cap_holds_across_replicas_until_it_is_raised(serve):
    pipeline = Pipeline()
    one, other = await serve(tunable(pipeline), max_spend=0.1), await serve(tunable(pipeline), max_spend=0.1)
    first = execute_body(ids(6))
    await one.ok("execute", first)
    cut = await other.execute(ids(6))
    assert cut["error"]["failed_examples"] == ids(2, 4) and len(pipeline.calls) == 10
    body = execute_body(["q00"])
    verdict, message = await one.refused("execute", body)
    assert verdict == (429, "SPEND_CAP_REACHED") and "--max-spend" in message
    assert (await other.evaluate(await other.ok("execute", first)))["status"] == "completed"
    raised = await serve(tunable(pipeline), max_spend=1)
    assert (await raised.ok("execute", body | {"timeout_ms": 5000}))["status"] == "completed"


async def test_requests_that_wait_for_a_slot_do_not_overshoot_the_cap(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), max_spend=0.03, concurrency=1)
    answers = await asyncio.gather(*(api.send("execute", execute_body([name])) for name in ids(10)))
    assert len(pipeline.calls) == 3 == sum(answer.status_code == 200 for answer in answers)


async def test_a_full_disk_gives_503_and_heals(serve):
    pipeline = Pipeline(output=lambda answer: os.urandom(50_000).hex())
    api = await serve(tunable(pipeline))
    await api.execute(["q00"])
    engine = api.store.database.read(lambda connection: connection.engine)
    room = ["PRAGMA max_page_count=1"]  # it keeps the pages that it has
    event.listen(engine, "begin", lambda connection: connection.connection.execute(room[0]).fetchall())
    under_way = asyncio.create_task(api.execute(ids(2, 1)))
    await until(lambda: api.store.database.outage)
    assert (await api.refused("execute", execute_body(["q50"])))[0] == (503, "STORE_UNAVAILABLE")
    assert (await api.send("health")).status_code == 503 and pipeline.calls == ids(2)
    room[0] = "PRAGMA max_page_count=999999"
    assert (await under_way)["status"] == "completed" and pipeline.calls == ids(3)
    assert (await api.ok("health"))["status"] == "healthy"


async def test_a_tunables_own_cap_counts_its_judges_and_spares_the_others(serve):
    def judge(output, example):
        current_meter().add(UsageRecord("judge", cost=0.05))
        return 1

    capped = tunable(
        evaluators=[MetricEvaluator("accuracy", judge)], exploration=Exploration(max_spend_usd=0.05)
    )
    api = await serve(capped, tunable(id="other"))
    first, second = await api.execute(["q00"]), await api.execute(["q01"])
    assert (await api.evaluate(first))["status"] == "completed"
    assert "max_spend_usd" in (await api.evaluate(second))["results"][0]["error"]
    assert (await api.refused("execute", execute_body(["q02"])))[0][0] == 429
    await api.execute(["q02"], tunable_id="other")


async def test_a_cap_that_cannot_see_costs_stops_at_once(serve):
    pipeline = Pipeline(cost=None, seconds=0.02)
    ran = await (await serve(tunable(pipeline), max_spend=5)).execute(ids(5))
    assert pipeline.calls == ["q00"] and "usage_mapper" in ran["outputs"][1]["error"]


async def test_it_works_under_a_prefix_whether_or_not_the_proxy_strips_it(serve):
    api = await serve(tunable(), path_prefix="rag/")
    for base in ("/rag", "", "/rag/tunables/rag"):
        await api.ok("execute", execute_body(["q00"]), base=base)
    for path, status in (("/rag/healthz", 200), ("/rag/metrics", 401)):
        assert (await api.client.get(path, headers={"Authorization": ""})).status_code == status


async def test_it_works_mounted_in_an_app_that_never_starts_it(tmp_path):
    outer = FastAPI()
    outer.mount("/tuning", create_app([tunable()], db=tmp_path / "mounted.db", token="tok"))
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(outer), base_url="http://test/tuning"
    ) as client:
        assert (await client.get("/healthz")).status_code == 200
        assert (await client.post(EXECUTE, json=execute_body(["q00"]))).status_code == 401
        client.headers["Authorization"] = "Bearer tok"
        answers = await asyncio.gather(*(client.post(EXECUTE, json=execute_body(ids(2))) for _ in range(3)))
        assert [answer.json()["status"] for answer in answers] == ["completed"] * 3
