import asyncio
import math
import threading
import time

import numpy as np
import pytest
import uvloop
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tests.support.studies import (
    Listed,
    Pipeline,
    Recorder,
    optimizer,
    outcome,
    quality,
    questions,
    run,
    settings,
    space,
)


def test_the_best_candidate_wins_and_each_pair_runs_once():
    pipeline = Pipeline()
    result = run(pipeline, 10, tr.MaxTrials(6))

    tried = [trial.candidate.parameters["k"] for trial in result.trials]
    means = {k: math.fsum(quality(k, n) for n in range(10)) / 10 for k in tried}
    assert result.best_candidate.parameters == {"k": max(means, key=means.get)}
    assert [trial.objective.score for trial in result.trials] == pytest.approx(list(means.values()))
    assert (result.study_status, result.stop_reason) == (tr.StudyStatus.COMPLETED, "MaxTrials")
    assert (len(pipeline.calls), pipeline.total) == (60, 60)


def test_events_arrive_in_order_after_they_are_stored():
    store, seen = tr.SQLiteStore(), []

    class Checker(Recorder):
        async def on_event(self, event):
            await super().on_event(event)
            seen.append(event in store.list_events(event.study_id))

    def blips_once(k, question, attempt):
        if not attempt:
            raise ConnectionError("question 0")
        return 1.0

    recorder = Checker()
    result = run(Pipeline(blips_once), 1, tr.MaxTrials(1), store=store, callbacks=[recorder])

    assert recorder.types == [
        "study.created",
        "study.running",
        "trial.reserved",
        "trial.attempt.started",
        "trial.attempt.failed",
        "trial.retry_scheduled",
        "trial.attempt.started",
        "trial.succeeded",
        "study.stopping",
        "study.completed",
    ]
    assert all(seen)
    attempts = store.list_attempts(result.trials[0].id)
    assert [(a.status, a.error) for a in attempts] == [
        ("failed", "adapter failed: ConnectionError"),
        ("succeeded", None),
    ]
    assert result.trials[0].attempts == 2


def test_a_failing_callback_changes_nothing():
    class Broken:
        async def on_event(self, event):
            raise RuntimeError("private text")

    store, recorder = tr.SQLiteStore(), Recorder()
    result = run(Pipeline(), 2, tr.MaxTrials(2), store=store, callbacks=[Broken(), recorder])

    assert outcome(result) == outcome(run(Pipeline(), 2, tr.MaxTrials(2)))
    failures = [event for event in store.list_events(result.study_id) if event.type == "callback.failed"]
    assert [event.payload["source_sequence"] for event in failures] == [e.sequence for e in recorder.events]
    assert "private text" not in repr(failures)


@pytest.mark.parametrize("stop", [tr.MaxTrials(12), tr.MaxSamples(250)])
def test_a_seeded_study_is_the_same_at_any_concurrency(stop):
    async def uneven(k, question, attempt):
        await asyncio.sleep((k * question) % 3 / 1000)
        return quality(k, question)

    outcomes = [
        outcome(
            run(Pipeline(uneven), 20, stop, settings=settings(concurrency=trials, sample_concurrency=each))
        )
        for trials, each in [(1, 3), (3, 2), (8, 8)]
    ]
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize("strategy", [tr.RandomSearch, tr.AdaptiveSearch])
@pytest.mark.parametrize(("trials", "each", "most_candidates"), [(1, 4, 1), (3, 4, 12)])
def test_slots_form_one_pool(strategy, trials, each, most_candidates):
    async def slow(k, question, attempt):
        await asyncio.sleep(0.01)
        return quality(k, question)

    pipeline = Pipeline(slow)
    limits = settings(concurrency=trials, sample_concurrency=each)
    run(pipeline, 20, tr.MaxSamples(80), settings=limits, strategy=strategy(space(), seed=0))
    assert pipeline.peak == trials * each
    assert pipeline.peak_candidates <= most_candidates


def test_small_trials_keep_to_the_trial_concurrency():
    async def slow(k, question, attempt):
        await asyncio.sleep(0.02)
        return quality(k, question)

    pipeline = Pipeline(slow)
    run(pipeline, 2, tr.MaxTrials(9), settings=settings(concurrency=3))
    assert pipeline.peak_candidates == 3


def test_slow_samples_hold_up_no_later_trial():
    last_trial_ran = asyncio.Event()

    async def straggles(k, question, attempt):
        if k == 8:
            last_trial_ran.set()
        elif question == 0:
            await asyncio.wait_for(last_trial_ran.wait(), 20)
        return quality(k, question)

    strategy = Listed(*range(1, 9))
    result = run(
        Pipeline(straggles), 12, tr.MaxTrials(8), strategy=strategy, settings=settings(concurrency=2)
    )
    assert [trial.attempts for trial in result.successful_trials] == [1] * 8
    assert [k for k, _, _ in strategy.observed] == list(range(1, 9))


def test_a_strategy_sees_metrics_and_usage_of_successes_only():
    def fails_for_two(k, question, attempt):
        if k == 2:
            raise ValueError("no")
        return k / 10

    strategy = Listed(1, 2, 3)
    result = run(Pipeline(fails_for_two), 2, strategy=strategy, duplicate_suggestion_limit=5)

    assert [(k, metrics, len(usage)) for k, metrics, usage in strategy.observed] == [
        (1, (tr.MetricValue("quality", 0.1),), 2),
        (3, (tr.MetricValue("quality", 0.3),), 2),
    ]
    assert [(t.error, t.metrics, t.objective) for t in result.failed_trials] == [
        ("adapter failed: ValueError", (), None)
    ]
    assert result.stop_reason == "search_exhausted"


def test_a_broken_strategy_fails_the_study_and_keeps_what_was_paid_for():
    class Breaks(Listed):
        async def suggest(self):
            if self.suggested == 2:
                raise RuntimeError("private text")
            return await super().suggest()

    store = tr.SQLiteStore()
    with pytest.raises(tr.SearchSpaceError, match="RuntimeError in suggest") as raised:
        run(Pipeline(), 3, strategy=Breaks(1, 2), store=store)
    (study,) = store.list_studies()
    assert "private text" not in str(raised.value)
    assert study.status is tr.StudyStatus.FAILED
    assert [trial.status for trial in store.list_trials(study.id)] == ["succeeded"] * 2


def test_ordinary_values_work_as_choices():
    class Odd:
        def sample(self, generator):
            return generator.choice([1, 3])

        def accepts(self, value):
            return value in (1, 3)

        def describe(self):
            return {"type": "odd"}

    prompts = (PromptTemplate.from_template("{q}"), PromptTemplate.from_template("Answer: {q}"))
    choices = tr.SearchSpace(
        {"k": tr.Categorical(tuple(np.arange(2))), "prompt": tr.Categorical(prompts), "odd": Odd()}
    )

    def length(inputs, config):
        chosen = config["configurable"]
        return len(chosen["prompt"].format(q="")) + chosen["k"] + chosen["odd"]

    result = run(tr.LangChainAdapter(RunnableLambda(length)), 2, strategy=tr.RandomSearch(choices, seed=0))
    assert len(result.successful_trials) == 8
    assert result.best_candidate.parameters == {"k": 1, "prompt": prompts[1], "odd": 3}


def test_credentials_never_reach_disk(tmp_path):
    choices = tr.SearchSpace(
        {
            "api_key": tr.Categorical(("first-hidden-text",)),
            "apiKey": tr.Categorical(("second-hidden-text",)),
            "max_tokens": tr.Categorical((987654,)),
            "eos_token": tr.Categorical(("end-marker",)),
            "login": tr.Categorical((tr.Secret("third-hidden-text"), tr.Secret("fourth-hidden-text"))),
        }
    )

    def leaks(inputs, config):
        if inputs["question"] == "0":
            raise ValueError(
                f"bad {config['configurable']['api_key']} {config['configurable']['login'].value}"
            )
        return float(len(config["configurable"]["login"].value))

    with tr.SQLiteStore(tmp_path / "store.db") as store, tr.SQLiteCache(tmp_path / "cache.db") as cache:
        adapter = tr.LangChainAdapter(RunnableLambda(leaks))
        result = run(adapter, 3, strategy=tr.RandomSearch(choices), store=store, cache=cache)
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + result.to_json().encode()
    assert b"hidden-text" not in written
    assert b"987654" in written and b"end-marker" in written
    assert len(result.trials) == 2
    assert result.best_candidate.parameters["login"] == tr.Secret("fourth-hidden-text")


def test_a_parameter_that_does_nothing_is_named():
    choices = tr.SearchSpace({"k": tr.IntegerRange(1, 3), "topk": tr.IntegerRange(1, 3)})
    with pytest.warns(UserWarning, match="topk"):
        run(Pipeline(), 12, strategy=tr.GridSearch(choices))


def test_every_kind_of_event_loop_gives_the_same_result():
    async def inside_a_loop():
        loop = asyncio.get_running_loop()
        with optimizer(Pipeline(), tr.MaxTrials(4)) as study:
            with pytest.raises(tr.SyncInAsyncContextError):
                study.optimize(questions(5), study_name="test")
            result = await study.aoptimize(questions(5), study_name="test")
        name = await loop.run_in_executor(None, lambda: threading.current_thread().name)
        assert not name.startswith("tunarag")
        return outcome(result)

    expected = outcome(run(Pipeline(), 5, tr.MaxTrials(4)))
    assert asyncio.run(inside_a_loop()) == uvloop.run(inside_a_loop()) == expected


async def test_blocking_code_never_runs_on_the_loop():
    loop_thread, threads = threading.current_thread(), set()

    def note(value):
        threads.add(threading.current_thread())
        time.sleep(0.001)
        return value

    adapter = tr.LangChainAdapter(factory=lambda candidate: note(RunnableLambda(lambda inputs: note(1.0))))
    scorer = tr.MetricEvaluator("quality", lambda output, example: note(output))
    with optimizer(adapter, tr.MaxTrials(2), evaluators=[scorer]) as study:
        result = await study.aoptimize(questions(3), study_name="test")
    assert len(result.successful_trials) == 2
    assert loop_thread not in threads


def test_examples_of_any_type_work():
    dataset = tr.InMemoryDataset.from_iterable([{"n": 1}, {"n": 1}, (2,)], version="v1")
    with optimizer(tr.LangChainAdapter(RunnableLambda(len)), tr.MaxTrials(1)) as study:
        result = study.optimize(dataset, study_name="test")
    assert result.best_trial.metrics == (tr.MetricValue("quality", 1.0),)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"evaluators": []}, ValueError),
        ({"stop_conditions": []}, ValueError),
        ({"duplicate_suggestion_limit": 0}, ValueError),
    ],
)
def test_bad_arguments_are_refused(options, error):
    with pytest.raises(error):
        optimizer(Pipeline(), **options)


def test_only_framework_adapters_are_taken():
    with pytest.raises(TypeError, match="LangChainAdapter"):
        optimizer(object())
