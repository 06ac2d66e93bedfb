import asyncio
import json
import logging

import pytest

from tests.service.harness import CONFIG, MARKER, Pipeline, evaluate_body, execute_body, ids, tunable, until
from tunarag import InMemoryDataset, LangChainAdapter, MetricEvaluator, RetryPolicy
from tunarag.analysis.loading import load_result


async def test_outputs_are_ids_and_numbers(serve):
    api = await serve(tunable())
    ran = await api.execute([{"example_id": name, "data": {"example_id": name}} for name in ids(2)])
    assert (ran["status"], ran["quality_metrics"]) == ("completed", None)
    first, second = ran["outputs"]
    assert "output" not in first and len(first["output_id"]) >= 32 and first["latency_ms"] > 0
    assert (first["cost_usd"], first["tokens_input"], first["tokens_output"]) == (0.01, 40, 5)
    assert ran["operational_metrics"] == {
        "total_cost_usd": 0.02,
        "latency_ms": pytest.approx(first["latency_ms"] + second["latency_ms"]),
        "tokens_input": 80,
        "tokens_output": 10,
        "tokens_used": 90,
        "cache_hits": 0,
        "retry_count": 0,
    }


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (CONFIG | {"top_k": 99}, "top_k"),
        (CONFIG | {"top_k": True}, "top_k"),
        (CONFIG | {"top_k": [3]}, "top_k"),
        (CONFIG | {"style": MARKER}, "style"),
        (CONFIG | {"topk": 3}, "topk"),
        ({"top_k": 3}, "style"),
    ],
)
async def test_a_bad_config_is_refused_before_any_call(serve, config, key):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline))
    verdict, message = await api.refused("execute", execute_body(["q00"], config=config))
    assert verdict == (400, "INVALID_CONFIG") and key in message and MARKER not in message
    assert not pipeline.calls and not api.rows("SELECT id FROM trials")


async def test_a_failed_example_keeps_its_cost_and_is_logged_with_the_remedy(serve, caplog):
    api = await serve(tunable(Pipeline(faults={"q01": [ValueError(MARKER)] * 2})))
    ran = await api.execute(["q00", "q01", "nope"])
    assert (ran["status"], ran["error"]["failed_examples"]) == ("partial", ["q01", "nope"])
    failed = ran["outputs"][1]
    assert (failed["error"], failed["cost_usd"]) == ("adapter failed: ValueError", 0.01)
    assert ran["operational_metrics"]["total_cost_usd"] == 0.02
    (warning,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "out of its ranking" in warning.message and list(warning.fields["examples"]) == ["q01", "nope"]
    scored = await api.evaluate(ran)
    assert ["error" in result for result in scored["results"]] == [False, True, True]
    assert (await api.execute(["q01"]))["status"] == "partial"
    assert MARKER in api.rows("SELECT failure FROM outputs WHERE failure IS NOT NULL")[0][0]


async def test_a_blip_is_retried_and_counted(serve):
    api = await serve(tunable(Pipeline(faults={"q00": [ConnectionError()]})))
    ran = await api.execute(["q00"])
    assert (ran["status"], ran["outputs"][0]["cost_usd"]) == ("completed", 0.02)
    assert ran["operational_metrics"]["retry_count"] == 1
    assert (await api.execute(["q00"]))["operational_metrics"]["retry_count"] == 0


async def test_an_unknown_cost_is_flagged_and_never_zero(serve):
    ran = await (await serve(tunable(Pipeline(cost=None)))).execute(["q00"])
    assert set(ran["outputs"][0]) == {"example_id", "output_id", "latency_ms"}
    assert ran["operational_metrics"]["cost_unmeasured"] and "tokens_used" not in ran["operational_metrics"]


async def test_fifty_examples_at_parallelism_ten_run_ten_at_a_time(serve):
    pipeline = Pipeline(seconds=0.2)
    api = await serve(tunable(pipeline))
    ran = await api.execute(ids(50), parallelism=10)
    assert [output["example_id"] for output in ran["outputs"]] == ids(50)
    assert pipeline.most_in_flight == 10


async def test_a_lane_stores_what_it_paid_for_before_it_starts_another(serve):
    stored_by_then = []

    def note(answer):
        stored_by_then.append(len(api.rows("SELECT id FROM samples")))
        return answer

    api = await serve(tunable(Pipeline(output=note)))
    await api.execute(ids(4))
    assert stored_by_then == [0, 1, 2, 3]


async def test_fail_fast_starts_nothing_after_a_failure(serve):
    pipeline = Pipeline(faults={"q01": [ValueError()]})
    ran = await (await serve(tunable(pipeline))).execute(ids(4), fail_fast=True)
    assert pipeline.calls == ids(2) and "fail_fast" in ran["outputs"][3]["error"]


@pytest.mark.parametrize(("policy", "per_item"), [(60, 20), (0.02, 0)])
async def test_the_item_time_out_is_the_requests_or_else_the_policys(serve, policy, per_item):
    declared = tunable(Pipeline(seconds=30), retry_policy=RetryPolicy(0, sample_timeout_seconds=policy))
    ran = await (await serve(declared)).execute(["q00"], timeout_per_item_ms=per_item, timeout_ms=3_600_000)
    assert ran["outputs"][0]["error"] == "adapter failed: TimeoutError"


async def test_a_question_in_data_is_run_and_can_be_scored_on_another_replica(serve):
    pipeline = Pipeline()
    api, other = await serve(tunable(pipeline)), await serve(tunable())
    ran = await api.execute(
        [
            {"example_id": "ex_0", "data": {"question": "own one"}},
            {"example_id": "ex_1", "data": {"query": "own two", "ground_truth": "OWN TWO"}},
            {"example_id": "q00", "data": {"question": f"{MARKER} q00"}},
            {"example_id": "ex_3", "data": {"question": "a", "query": "b"}},
        ]
    )
    assert pipeline.calls == ["one", "two", "q00"] and ran["error"]["failed_examples"] == ["ex_3"]
    body = evaluate_body(ran)
    body["evaluations"][0]["target"] = "OWN ONE"
    results = (await other.ok("evaluate", body))["results"]
    assert [result["metrics"] for result in results] == [{"accuracy": 1}] * 3 + [{}]


async def test_examples_of_the_users_own_type_are_served(serve):
    from langchain_core.runnables import RunnableLambda

    declared = tunable(
        adapter=LangChainAdapter(
            RunnableLambda(str.upper), input_mapper=lambda row, _: row["question"], free=True
        ),
        dataset=InMemoryDataset(({"id": "a", "question": "x", "gold": "X"},), "v1"),
        evaluators=[MetricEvaluator("accuracy", lambda output, row: float(output == row["gold"]))],
    )
    api = await serve(declared)
    ran = await api.execute(["a", {"example_id": "b", "data": {"question": "y", "gold": "no"}}])
    assert [each["metrics"]["accuracy"] for each in (await api.evaluate(ran))["results"]] == [1, 0]


async def test_combined_mode_scores_as_it_runs(serve):
    ran = await (await serve(tunable(combined=True))).execute(ids(2))
    assert ran["quality_metrics"] == ran["outputs"][0]["metrics"] == {"accuracy": 1}


async def test_configs_are_trials_of_one_study_until_the_pipeline_changes(serve):
    api, restarted = await serve(tunable(defaults=CONFIG)), await serve(tunable(defaults=CONFIG))
    for each, top_k in ((api, 1), (api, 3), (restarted, 3)):
        await each.evaluate(await each.execute(ids(5), config=CONFIG | {"top_k": top_k}))
    (study,) = api.store.list_studies()
    assert api.rows("SELECT repeat, count(*) FROM samples GROUP BY repeat") == [(0, 10), (1, 5)]
    assert load_result(api.store.database, study.id).best_trial.candidate.parameters == CONFIG
    assert json.loads(api.rows("SELECT details FROM studies")[0][0])["defaults_hash"]
    await (await serve(tunable(defaults=CONFIG, identity="v2"))).execute(["q00"])
    assert len(api.store.list_studies()) == 2


async def test_the_cache_answers_with_the_original_numbers_and_spends_nothing(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), cache=True)
    first = await api.execute(ids(2))
    again = await api.execute(ids(3))
    assert pipeline.calls == ids(3) and again["operational_metrics"]["cache_hits"] == 2
    assert again["outputs"][0] | {"output_id": ""} == first["outputs"][0] | {"output_id": ""}
    assert (await api.evaluate(again))["aggregate_metrics"]["accuracy"]["n"] == 3
    assert (await api.ok("health"))["details"]["spent_usd"] == pytest.approx(0.03)


async def test_sessions_are_issued_shared_and_expire(serve):
    api, other = await serve(tunable(), session_seconds=0.001), await serve(tunable())
    live = (await other.execute(["q00"]))["session_id"]
    assert (await other.execute(["q00"], session_id=live))["session_id"] == live
    assert await api.ok("keep-alive", {"session_id": live}) == {"status": "alive", "session_id": live}
    await asyncio.sleep(0.02)
    for dead in (live, "never\0issued"):
        assert (await other.refused("keep-alive", {"session_id": dead}))[0] == (404, "SESSION_NOT_FOUND")
    assert len(api.rows("SELECT id FROM sessions")) == 1
    issued = (await (await serve(tunable())).execute(["q00"], session_id=live))["session_id"]
    assert api.rows("SELECT id FROM sessions") == [(issued,)] != [(live,)]


async def test_slots_go_to_requests_in_turn(serve):
    pipeline = Pipeline()
    pipeline.open.clear()
    api = await serve(tunable(pipeline), concurrency=1)
    flood = asyncio.create_task(api.execute(ids(20), parallelism=20))
    await until(lambda: pipeline.calls)
    late = asyncio.create_task(api.execute(["q50"]))
    await until(lambda: len(api.service.database.leases.held) == 2)
    pipeline.open.set()
    await asyncio.gather(flood, late)
    assert pipeline.calls.index("q50") <= 2


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"top_k": 3.0, "style": "brief"}, "top_k must be an integer from 1 to 10"),
        ({"top_k": 11, "style": "brief"}, "top_k must be an integer from 1 to 10"),
        ({"top_k": 3, "style": "terse"}, "style must be one of the values in the config space"),
        ({"top_k": 3}, "it lacks style"),
    ],
)
async def test_a_refused_config_is_told_what_would_do(serve, config, cause):
    api = await serve(tunable())
    refusal = await api.refused("execute", execute_body(ids(1), config=config))
    assert refusal == ((400, "INVALID_CONFIG"), f"invalid config: {cause}")
