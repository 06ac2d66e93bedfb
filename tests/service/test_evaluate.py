import asyncio
import math

import pytest

from tests.service.harness import MARKER, Pipeline, evaluate_body, exact, ids, tunable
from tunarag import EvaluationKwarg, MetricEvaluator, MetricValue, Objective, ObjectiveTerm


def metrics(scored):
    return [result["metrics"] for result in scored["results"]]


class Reporting:
    def __init__(self, report):
        self.report = report

    async def evaluate(self, output, example):
        return [MetricValue(name, value) for name, value in self.report(example).items()]


async def test_results_and_aggregates(serve):
    number = MetricEvaluator("number", lambda output, example: int(example.id[1:]))
    api = await serve(tunable(evaluators=[MetricEvaluator("accuracy", exact), number]))
    ran = await api.execute(["q01", "q03"])
    scored = await api.evaluate(ran)
    assert (scored["status"], scored["execution_id"]) == ("completed", ran["execution_id"])
    assert metrics(scored) == [{"accuracy": 1, "number": 1}, {"accuracy": 1, "number": 3}]
    assert scored["aggregate_metrics"]["number"] == {"mean": 2, "std": 1, "n": 2, "min": 1, "max": 3}


async def test_numbers_that_json_cannot_hold_are_left_out(serve):
    def report(example):
        return {"accuracy": 1e308 if example.id == "q00" else 1.6e308, "a": math.nan, "b": math.inf}

    api = await serve(tunable(evaluators=[Reporting(report)]))
    scored = await api.evaluate(await api.execute(ids(2)))
    assert list(scored["aggregate_metrics"]) == ["accuracy"]
    assert scored["aggregate_metrics"]["accuracy"]["mean"] == pytest.approx(1.3e308)


async def test_unknown_and_foreign_ids_are_item_errors_and_nothing_is_scored(serve):
    scored_for = []
    counting = [MetricEvaluator("accuracy", lambda output, example: scored_for.append(example.id) or 1)]
    api = await serve(tunable(evaluators=counting), tunable(id="other", evaluators=counting))
    ours, theirs = await api.execute(["q00"]), await api.execute(["q00"], tunable_id="other")
    own = {"example_id": "q00", "output_id": ours["outputs"][0]["output_id"]}
    wrong = [
        own | {"example_id": "nope"},
        own | {"example_id": "q01"},
        own | {"output_id": "nope\0"},
        own | {"output_id": theirs["outputs"][0]["output_id"]},
        own | {"target_id": "nope"},
        own | {"target_id": "q60"},
        {"example_id": "nope", "output": {"answer": "x"}},
        {"example_id": "q00", "output": None},
    ]
    answers = [await api.evaluate(wrong)]
    answers += [await api.evaluate([own], execution_id=other) for other in ("nope", theirs["execution_id"])]
    assert all(result["error"] for scored in answers for result in scored["results"])
    assert not scored_for and not any(scored["aggregate_metrics"] for scored in answers)
    assert (await api.evaluate([own, *wrong]))["status"] == "partial" and scored_for == ["q00"]


async def test_inline_outputs_and_targets_are_scored_but_never_rank(serve):
    api = await serve(tunable())
    own = {"example_id": "q00", "output_id": (await api.execute(["q00"]))["outputs"][0]["output_id"]}
    right = f"{MARKER} q00".upper()
    items = [
        own | {"target": "other"},
        own | {"target": {"expected": "other"}},
        own | {"target_id": "q01"},
        {"example_id": "q00", "output": {"answer": right}},
        {"example_id": "q00", "output": {"answer": "x"}, "target": {"text": "x"}},
        {"example_id": "standalone", "output": "x", "target": "x"},
    ]
    assert [each["accuracy"] for each in metrics(await api.evaluate(items))] == [0, 0, 0, 1, 1, 1]
    assert api.rows("SELECT metrics FROM samples") == [(None,)]
    assert metrics(await api.evaluate([own | {"target_id": "q00"}])) == [{"accuracy": 1}]
    assert api.rows("SELECT metrics FROM samples") == [('{"accuracy":1.0}',)]


async def test_outputs_leave_only_by_opting_in_and_still_rank_when_sent_back(serve):
    api = await serve(tunable(send_outputs=True))
    ran = await api.execute(["q00", {"example_id": "ex_1", "data": {"question": "x", "answer": "X"}}])
    assert ran["outputs"][0]["output"] == {"output": f"{MARKER} q00".upper()}
    for output in ran["outputs"]:
        del output["output_id"]  # as the SDK does
    assert metrics(await api.evaluate(ran)) == [{"accuracy": 1}] * 2
    assert api.rows("SELECT metrics FROM samples") == [('{"accuracy":1.0}',)] * 2


async def test_kwargs_are_checked_and_handed_to_the_scorers(serve):
    rubric = "Be very strict about sources."

    def score(output, example, bonus=0, rubric=""):
        return bonus + len(rubric.split())

    kwargs = [
        EvaluationKwarg("bonus", 1, bounds=(0, 9)),
        EvaluationKwarg("rubric", "lax", choices=("lax", rubric)),
    ]
    api = await serve(tunable(evaluators=[MetricEvaluator("accuracy", score)], evaluation_kwargs=kwargs))
    assert (await api.ok("capabilities"))["supports_evaluation_kwargs"]
    label = (await api.ok("config-space"))["evaluation_kwargs"][1]["domain"]["values"][1]
    assert "strict" not in label
    ran = await api.execute(["q00"])
    assert metrics(await api.evaluate(ran, kwargs={"bonus": 1})) == [{"accuracy": 2}]
    assert metrics(await api.evaluate(ran, kwargs={"bonus": 0, "rubric": label})) == [{"accuracy": 5}]
    assert metrics(await api.evaluate(ran, config={"bonus": 8})) == [{"accuracy": 9}]
    assert api.rows("SELECT metrics FROM samples") == [('{"accuracy":2.0}',)]
    for wrong in ({"bonus": 10}, {"bonus": True}, {"bonus": "1"}, {"rubric": "x"}, {"bonsu": 1}):
        verdict, message = await api.refused("evaluate", evaluate_body(ran, kwargs=wrong))
        assert verdict == (400, "INVALID_EVALUATION_KWARGS") and next(iter(wrong)) in message


async def test_only_the_scoring_that_failed_is_repeated(serve):
    calls = []

    def judge(output, example):
        calls.append("judge")
        if calls.count("judge") == 1:
            raise ValueError(MARKER)
        return 1

    first = MetricEvaluator("accuracy", lambda output, example: calls.append("first") or 1)
    pipeline = Pipeline()
    api = await serve(tunable(pipeline, evaluators=[first, MetricEvaluator("judged", judge)]))
    ran = await api.execute(["q00"])
    failed = (await api.evaluate(ran))["results"][0]
    assert (failed["metrics"], failed["error"]) == ({"accuracy": 1}, "evaluation failed: ValueError")
    for _ in range(2):
        assert metrics(await api.evaluate(ran)) == [{"accuracy": 1, "judged": 1}]
    assert calls == ["first", "judge", "judge"] and pipeline.calls == ["q00"]
    assert api.rows("SELECT error FROM samples") == [(None,)]


async def test_an_output_that_cannot_be_stored_is_scored_from_memory(serve):
    def declare():
        seen = MetricEvaluator(
            "accuracy", lambda output, example: float(type(output) is object), identity="v1"
        )
        return tunable(Pipeline(output=lambda answer: object()), evaluators=[seen])

    api, other = await serve(declare()), await serve(declare())
    ran = await api.execute(["q00"])
    assert metrics(await other.evaluate(ran)) == [{"accuracy": 1}]
    retargeted = [{"example_id": "q00", "output_id": ran["outputs"][0]["output_id"], "target": "x"}]
    assert "cannot be scored again" in (await other.evaluate(retargeted))["results"][0]["error"]


async def test_an_edited_scorer_scores_old_outputs_without_changing_their_study(serve):
    api = await serve(tunable())
    ran = await api.execute(["q00"])
    await api.evaluate(ran)
    edited = await serve(tunable(evaluators=[MetricEvaluator("accuracy", lambda output, example: 0.5)]))
    assert metrics(await edited.evaluate(ran)) == [{"accuracy": 0.5}]
    assert api.rows("SELECT metrics FROM samples") == [('{"accuracy":1.0}',)]


async def test_names_that_collide_at_first_sight_are_an_error(serve):
    api = await serve(tunable(evaluators=[Reporting(lambda _: {"accuracy": 1, "a.b": 1, "a-b": 0})]))
    scored = await api.evaluate(await api.execute(["q00"]))
    assert "'a.b' and 'a-b'" in scored["results"][0]["error"]


async def test_no_more_metrics_are_sent_than_the_sdk_survives(serve):
    report = Reporting(lambda _: {**{f"m{number}": 0 for number in range(60)}, "accuracy": 1})
    objective = Objective((ObjectiveTerm("accuracy"), ObjectiveTerm("tokens", 0.001, "minimize")))
    api = await serve(tunable(evaluators=[report], objective=objective))
    (sent,) = metrics(await api.evaluate(await api.execute(["q00"])))
    assert (len(sent), sent["accuracy"], sent["tokens"]) == (40, 1, 45)


@pytest.mark.parametrize("inline", [False, True])
async def test_scorings_asked_for_at_the_same_time_are_paid_for_once(serve, inline):
    judged = []

    async def judge(output, example):
        judged.append(example.id)
        await asyncio.sleep(0.05)
        return 0.5

    api = await serve(tunable(evaluators=[MetricEvaluator("accuracy", judge)]))
    items = (await api.execute(ids(2)))["outputs"]
    if inline:
        items = [{"example_id": name, "output": "unsure"} for name in ids(2)]
    answers = await asyncio.gather(*(api.evaluate(items * 2) for _ in range(3)))
    assert [metrics(answer) for answer in answers] == [[{"accuracy": 0.5}] * 4] * 3
    assert sorted(judged) == ids(2)


@pytest.mark.parametrize("name", [" own ", " ", ""])
async def test_an_output_is_found_under_the_id_that_it_ran_with(serve, name):
    api = await serve(tunable())
    ran = await api.execute([{"example_id": name, "data": {"question": "why", "answer": "WHY"}}])
    assert metrics(await api.evaluate(ran)) == [{"accuracy": 1.0}]
