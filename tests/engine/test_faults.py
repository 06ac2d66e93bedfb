import asyncio
import json
import math
import random
import subprocess
import sys
import threading
import time

import httpx
import pytest
from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tests.support.studies import (
    Listed,
    Pipeline,
    as_given,
    optimizer,
    quality,
    questions,
    run,
    settings,
    space,
)


def refusal(status, **headers):
    request = httpx.Request("POST", "http://provider.invalid")
    response = httpx.Response(status, headers=headers, request=request)
    return httpx.HTTPStatusError("refused", request=request, response=response)


@pytest.mark.parametrize("rate", [0.01, 0.05])
def test_a_blip_costs_one_call_and_no_trial(rate):
    def blips(k, question, attempt):
        if random.Random(f"{k} {question} {attempt}").random() < rate:
            raise ConnectionError
        return quality(k, question)

    pipeline = Pipeline(blips)
    result = run(pipeline, 200, tr.MaxTrials(25))
    assert len(result.ranked_trials) == 25
    assert pipeline.total / 5000 == pytest.approx(1 + rate, abs=0.01)


@pytest.mark.parametrize(("status", "calls"), [(429, 2), (500, 2), (503, 2), (400, 1), (401, 1)])
def test_only_transient_provider_errors_are_retried(status, calls):
    def refuses_once(k, question, attempt):
        if not attempt:
            raise refusal(status)
        return 1.0

    pipeline = Pipeline(refuses_once)
    result = run(pipeline, 1, tr.MaxTrials(1))
    assert (pipeline.total, len(result.successful_trials)) == (calls, calls - 1)


def test_back_off_grows_and_retries_end():
    def down(k, question, attempt):
        raise ConnectionError

    waits = []

    async def sleeper(seconds):
        waits.append(seconds)

    result = run(Pipeline(down), 1, tr.MaxTrials(1), sleeper=sleeper)
    assert waits == [0.5, 1.0]
    assert (result.trials[0].attempts, result.trials[0].error) == (3, "adapter failed: ConnectionError")


def test_retries_at_the_same_moment_are_spread_apart():
    def blips(k, question, attempt):
        if not attempt:
            raise ConnectionError
        return 1.0

    waits = []

    async def sleeper(seconds):
        waits.append(seconds)
        await asyncio.sleep(0.05)

    run(Pipeline(blips), 8, tr.MaxTrials(1), sleeper=sleeper)
    assert len(set(waits)) > 4
    assert all(0.25 <= wait <= 0.5 for wait in waits)


def test_all_samples_back_off_together_after_a_429():
    active, waiting, started_in_a_pause, waits = [], [], [], []

    async def two_at_a_time(k, question, attempt):
        if len(active) >= 2:
            await asyncio.sleep(0.005)
            raise refusal(429, **{"Retry-After": "1"})
        started_in_a_pause.extend(waiting)
        active.append(question)
        await asyncio.sleep(0.02)
        active.remove(question)
        return 1.0

    async def sleeper(seconds):
        waits.append(seconds)
        waiting.append(seconds)
        await asyncio.sleep(0.4)
        waiting.pop()

    pipeline = Pipeline(two_at_a_time)
    result = run(
        pipeline,
        20,
        tr.MaxTrials(1),
        settings=settings(concurrency=1, sample_concurrency=16),
        retry_policy=tr.RetryPolicy(max_retries=1, sample_timeout_seconds=0.39),
        objective=tr.Objective((tr.ObjectiveTerm("quality"), tr.ObjectiveTerm("latency_ms", 0))),
        sleeper=sleeper,
    )
    assert result.best_trial.metric("quality") == tr.MetricValue("quality", 1.0)
    assert result.best_trial.metric("latency_ms").value < 300
    assert set(waits) == {1.0}
    assert not started_in_a_pause
    assert pipeline.total < 40


def test_a_judges_blip_repeats_only_that_scoring():
    judged, counted = [], []

    async def judge(output, example):
        judged.append(example.id)
        if len(judged) == 3:
            raise ConnectionError
        return output

    async def cheap(output, example):
        counted.append(example.id)
        return 1.0

    pipeline = Pipeline()
    evaluators = [tr.MetricEvaluator("cheap", cheap), tr.MetricEvaluator("quality", judge)]
    result = run(pipeline, 10, tr.MaxTrials(1), evaluators=evaluators)
    assert (pipeline.total, len(counted), len(judged)) == (10, 10, 11)
    assert result.best_trial.metric("quality").coverage == 1


@pytest.mark.parametrize("examples", [2, 200])
def test_an_example_that_always_fails_is_set_aside(examples):
    def one_bad(k, question, attempt):
        if question == 1:
            raise ValueError
        return k / 10

    result = run(Pipeline(one_bad), examples, tr.MaxTrials(3), strategy=Listed(1, 3, 2))
    assert result.best_candidate.parameters == {"k": 3}
    assert result.set_aside == ("q1",)


def test_missing_scores_neither_win_nor_reach_a_target():
    def lucky(k, question, attempt):
        return 0.7 if k == 2 else 0.9 if question == 0 else math.nan

    one_by_one = settings(concurrency=1)
    result = run(Pipeline(lucky), 4, tr.TargetScore(0.8), strategy=Listed(1, 2), settings=one_by_one)
    assert (result.best_candidate.parameters, result.stop_reason) == ({"k": 2}, "search_exhausted")
    assert result.trials[0].metric("quality").coverage == 0.25
    json.loads(result.to_json(), parse_constant=pytest.fail)


def test_a_misspelt_metric_is_refused_before_any_call():
    pipeline = Pipeline()
    with pytest.raises(tr.ConfigurationError, match=r"'qualty'.*'quality'"):
        run(pipeline, 200, objective=tr.Objective((tr.ObjectiveTerm("qualty"),)))
    assert pipeline.total == 0


@pytest.mark.parametrize("strategy", [tr.RandomSearch, tr.AdaptiveSearch])
@pytest.mark.parametrize("examples", [5, 200])
@pytest.mark.parametrize("fault", ["key", "metric", "scorer"])
def test_a_study_in_which_nothing_works_stops_early_and_says_why(strategy, examples, fault):
    class Custom:
        async def evaluate(self, output, example):
            return [tr.MetricValue("qualty", 1 / (fault != "scorer"))]

    def answer(k, question, attempt):
        if fault == "key":
            raise refusal(401)
        return 1.0

    why = {
        "key": r"HTTPStatusError \(HTTP 401\)",
        "metric": "'quality'.*'qualty'",
        "scorer": "ZeroDivisionError",
    }
    pipeline, store = Pipeline(answer), tr.SQLiteStore()
    with pytest.raises(tr.TunaRAGError, match=why[fault]):
        run(pipeline, examples, strategy=strategy(space(), seed=0), evaluators=[Custom()], store=store)
    assert pipeline.total <= 64
    assert store.list_studies()[0].status is tr.StudyStatus.FAILED


@pytest.mark.parametrize("order", [(1, 2, 3), (2, 1, 3)])
def test_a_broken_candidate_is_given_up_and_the_study_goes_on(order):
    def broken_for_one(k, question, attempt):
        if k == 1:
            raise ValueError
        return k / 10

    pipeline = Pipeline(broken_for_one)
    result = run(pipeline, 200, tr.MaxTrials(3), strategy=Listed(*order))
    assert [trial.candidate.parameters for trial in result.failed_trials] == [{"k": 1}]
    assert result.best_candidate.parameters == {"k": 3}
    assert pipeline.total <= 400 + 48


def test_two_evaluators_with_one_name_fail_the_trial():
    twins = [tr.MetricEvaluator("quality", lambda output, example: value) for value in (0, 1)]  # noqa: B023
    result = run(Pipeline(), 2, tr.MaxTrials(1), evaluators=twins)
    assert result.trials[0].error == "evaluation failed: EvaluationError"


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, StopIteration])
def test_a_scorer_cannot_end_the_study(error):
    def scorer(output, example):
        if example.id == "q0":
            raise error
        return output

    result = run(Pipeline(), 20, tr.MaxTrials(2), evaluators=[tr.MetricEvaluator("quality", scorer)])
    assert (len(result.ranked_trials), result.set_aside) == (2, ("q0",))


def test_a_pipeline_cannot_end_the_study():
    def exits(k, question, attempt):
        if question == 0:
            sys.exit("private text")
        return 1.0

    assert run(Pipeline(exits), 20, tr.MaxTrials(2)).set_aside == ("q0",)


def test_sync_samples_all_run_at_once():

    everyone = threading.Barrier(60, timeout=20)
    adapter = tr.LangChainAdapter(RunnableLambda(lambda inputs: float(everyone.wait() >= 0)))
    result = run(adapter, 60, tr.MaxTrials(1), settings=settings(concurrency=1, sample_concurrency=60))
    assert result.best_trial.metric("quality") == tr.MetricValue("quality", 1.0)


def test_a_hang_costs_one_sample_and_the_process_exits():
    program = """
import threading, tunarag as tr
from langchain_core.runnables import RunnableLambda
from tests.support.studies import run
hangs = RunnableLambda(lambda inputs: threading.Event().wait() if inputs["question"] == "5" else 1.0)
policy = tr.RetryPolicy(max_retries=0, sample_timeout_seconds=1.5)
result = run(tr.LangChainAdapter(hangs), 20, tr.MaxTrials(1), retry_policy=policy)
print(result.best_trial.metric("quality").coverage)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stdout.strip()) == (0, "0.95")


def test_a_trials_deadline_counts_from_its_last_finished_sample():
    async def slow(k, question, attempt):
        await asyncio.sleep(60 if k == 2 else 0.9 if question == 0 else 0.1)
        return 1.0

    result = run(
        Pipeline(slow),
        10,
        tr.MaxTrials(1),
        strategy=Listed(1),
        settings=settings(concurrency=1, sample_concurrency=2),
        retry_policy=tr.RetryPolicy(0, None, 0.6),
    )
    assert result.best_trial.metric("quality").coverage == 1
    stuck = run(
        Pipeline(slow), 2, tr.MaxTrials(1), strategy=Listed(2), retry_policy=tr.RetryPolicy(0, None, 0.05)
    )
    assert stuck.trials[0].error == "trial failed: TimeoutError"


def test_a_factory_runs_once_for_each_candidate():
    built = []

    def factory(candidate):
        built.append(candidate.parameters["k"])
        time.sleep(0.3)
        if candidate.parameters["k"] == 2:
            raise ValueError
        return RunnableLambda(lambda inputs: 1.0)

    policy = tr.RetryPolicy(sample_timeout_seconds=0.25)
    result = run(tr.LangChainAdapter(factory=factory), 12, strategy=Listed(1, 2), retry_policy=policy)
    assert sorted(built) == [1, 2]
    assert [(trial.status, trial.attempts) for trial in result.trials] == [("succeeded", 1), ("failed", 1)]


def test_an_output_that_cannot_be_stored_is_scored_from_memory():
    adapter = tr.LangChainAdapter(RunnableLambda(lambda inputs: object()))
    scorer = tr.MetricEvaluator("quality", lambda output, example: float(type(output) is object))
    assert run(adapter, 3, tr.MaxTrials(1), evaluators=[scorer]).best_trial.objective.score == 1


async def test_cancelling_ends_the_study_and_keeps_its_spend():
    started = asyncio.Event()

    async def spends_then_waits(inputs):
        tr.current_meter().add(tr.UsageRecord("reranker", cost=0.25))
        started.set()
        await asyncio.sleep(60)

    with optimizer(tr.LangChainAdapter(RunnableLambda(spends_then_waits)), tr.MaxTrials(1)) as study:
        task = asyncio.create_task(study.aoptimize(questions(1), study_name="test"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        (record,) = study.store.list_studies()
        (trial,) = study.store.list_trials(record.id)
        assert (record.status, trial.status) == ("cancelled", "cancelled")
        assert sum(row.usage.cost or 0 for row in study.store.list_usage(trial.id)) == 0.25
        with pytest.raises(tr.ResumeError, match="fork"):
            await study.aresume(questions(1), study_id=record.id)


def test_a_broken_evaluator_outside_the_objective_is_reported_and_costs_no_trial(caplog):
    evaluators = [
        tr.MetricEvaluator("quality", as_given),
        tr.MetricEvaluator("extra", lambda out, example: 1 / 0),
    ]
    result = run(Pipeline(), 3, tr.MaxTrials(1), evaluators=evaluators)
    assert result.best_trial.metric("extra") == tr.MetricValue("extra", None, tr.ValueStatus.UNAVAILABLE, 0)
    assert "evaluation failed: ZeroDivisionError" in caplog.text


def test_an_unpriced_model_makes_the_cost_unavailable():
    adapter = Pipeline().adapter(usage_mapper=lambda output: [tr.UsageRecord("model", 40, 5)])
    usage = run(adapter, 2, tr.MaxTrials(1)).usage
    assert (usage.input_tokens, usage.cost, usage.status) == (80, None, tr.ValueStatus.UNAVAILABLE)


def test_the_store_gives_each_failures_message_and_traceback():
    def breaks_on_zero(k, question, attempt):
        if question == 0:
            raise ValueError("no index")
        return question

    store = tr.SQLiteStore()
    scorer = tr.MetricEvaluator("quality", lambda output, example: 1 / (output - 1))
    result = run(Pipeline(breaks_on_zero), 3, tr.MaxTrials(1), evaluators=[scorer], store=store)
    failures = store.list_failures(result.trials[0].id)
    assert {name: failure.kind for name, failure in failures.items()} == {
        "q0": "ValueError",
        "q1": "ZeroDivisionError",
    }
    assert "no index" in failures["q0"].message and "breaks_on_zero" in failures["q0"].traceback
