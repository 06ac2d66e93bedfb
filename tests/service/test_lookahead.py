import pytest

from tests.service.harness import CONFIG, Pipeline, execute_body, ids, tunable, until
from tunarag import EvaluationDataset


async def walk(api, names, **fields):
    return [await api.execute([name], **fields) for name in names]


async def settled(api, samples):
    await until(lambda: len(api.rows("SELECT id FROM samples")) == samples)
    return (await api.ok("health"))["details"]


@pytest.mark.parametrize("combined", [False, True])
async def test_a_walk_is_run_ahead_and_each_sample_is_handed_over_once(serve, combined):
    pipeline = Pipeline(seconds=0.03)
    api = await serve(tunable(pipeline, combined=combined), lookahead=4)
    answers = await walk(api, ids(10))
    details = await settled(api, 14)
    assert sorted(pipeline.calls) == ids(14) and pipeline.most_in_flight >= 4
    assert (details["lookahead_unused_samples"], details["lookahead_unused_usd"]) == (4, 0.04)
    assert details["spent_usd"] == pytest.approx(0.14)
    for ran in answers:
        (output,) = ran["outputs"]
        assert (
            output["latency_ms"] >= 29
            and output["cost_usd"] == ran["operational_metrics"]["total_cost_usd"] == 0.01
        )
        assert ("metrics" in output) == combined
        assert (await api.evaluate(ran))["results"][0]["metrics"] == {"accuracy": 1}
    assert (
        'tunarag_lookahead_samples_total{event="used",tunable="rag"} 8.0'
        in (await api.client.get("/metrics")).text
    )


async def test_a_replay_takes_nothing_and_a_repeat_runs_afresh(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), lookahead=2)
    await walk(api, ids(2))
    body = execute_body(["q02"])
    first = await api.ok("execute", body)
    assert await api.ok("execute", body) == first
    assert (await api.refused("execute", execute_body(["q03"], request_id=body["request_id"])))[0][0] == 409
    await walk(api, ["q03", "q02"])
    await settled(api, 7)
    assert sorted(pipeline.calls) == sorted([*ids(6), "q02"])


async def test_nothing_runs_ahead_of_a_caller_that_jumps_about_or_changes_config(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), lookahead=4)
    await walk(api, ["q07", "q02", "q09"])
    await walk(api, ["q10"], config=CONFIG | {"top_k": 9})
    assert (await settled(api, 4))["lookahead_unused_samples"] == 0 and len(pipeline.calls) == 4


async def test_the_waste_of_a_config_is_bounded_across_walks_and_restarts(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), lookahead=3)
    await walk(api, [*ids(3), *ids(3, 20), *ids(3, 40)])
    await settled(api, 12)
    restarted = await serve(tunable(pipeline), lookahead=3)
    await walk(restarted, ids(3, 50))
    assert (await settled(api, 15))["lookahead_unused_samples"] == 3 and len(pipeline.calls) == 15


async def test_batches_in_the_files_order_are_run_ahead_up_to_its_end(serve):
    names = [str(number) for number in range(8, 16)]  # sorted as text, 10 comes before 8
    pipeline = Pipeline(faults={"12": [ValueError()]})
    dataset = EvaluationDataset.from_records({"id": name, "question": name} for name in names)
    api = await serve(tunable(pipeline, dataset=dataset), lookahead=2)
    answers = [await api.execute(batch) for batch in (names[:1], names[1:4], names[4:7], names[7:])]
    assert [ran["status"] for ran in answers] == ["completed", "completed", "partial", "completed"]
    assert sorted(pipeline.calls) == sorted(names)
    assert (await settled(api, 8))["lookahead_unused_samples"] == 0


async def test_running_ahead_stops_at_the_spend_cap(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline), lookahead=2, max_spend=0.04)
    await walk(api, ids(2))
    await settled(api, 4)
    assert [ran["status"] for ran in await walk(api, ids(2, 2))] == ["completed"] * 2
    assert (await api.refused("execute", execute_body(["q04"])))[0] == (429, "SPEND_CAP_REACHED")
    assert sorted(pipeline.calls) == ids(4)


async def test_no_guess_is_made_while_the_files_order_and_the_listings_both_fit(serve):
    names = [f"q{number}" for number in range(30)]  # the listing goes on from q1 with q10
    pipeline = Pipeline()
    dataset = EvaluationDataset.from_records({"id": name, "question": name} for name in names)
    api = await serve(tunable(pipeline, dataset=dataset), lookahead=4)
    await walk(api, names[:3])
    await settled(api, 7)
    assert sorted(pipeline.calls) == names[:7]
