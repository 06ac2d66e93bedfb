import asyncio
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter

import pytest
from sqlalchemy import event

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


def paused_after(calls, examples, *stops, **options):
    """Returns the pipeline, the store and the id of a study that stopped halfway."""

    def pauses(k, question, attempt):
        if pipeline.total == calls:
            first.pause()
        return quality(k, question)

    pipeline, store = Pipeline(pauses), tr.SQLiteStore()
    first = optimizer(pipeline, *stops, store=store, **options)
    result = first.optimize(questions(examples), study_name="test")
    assert result.study_status is tr.StudyStatus.RUNNING
    return pipeline, store, result.study_id


@pytest.mark.parametrize("seed", [None, 5])
def test_a_resumed_search_runs_each_candidate_once(seed):
    stop = tr.MaxTrials(500)
    pipeline, store, study_id = paused_after(100, 1, stop, strategy=tr.RandomSearch(space(200), seed=seed))
    second = optimizer(pipeline, stop, store=store, strategy=tr.RandomSearch(space(200), seed=seed))
    result = second.resume(questions(1), study_id=study_id)
    assert (len(result.trials), pipeline.total, result.stop_reason) == (200, 200, "search_exhausted")


def test_a_strategy_that_starts_over_is_not_taken_for_stuck():
    pipeline, store, study_id = paused_after(30, 1, tr.MaxTrials(50), strategy=Listed(*range(40)))
    strategy = Listed(*range(40))
    second = optimizer(
        pipeline, tr.MaxTrials(50), store=store, strategy=strategy, duplicate_suggestion_limit=3
    )
    assert len(second.resume(questions(1), study_id=study_id).trials) == pipeline.total == 40
    assert [k for k, _, _ in strategy.observed] == list(range(40))


def test_an_adaptive_search_resumes_within_its_budget():
    stop = tr.MaxSamples(400)
    pipeline, store, study_id = paused_after(150, 50, stop, strategy=tr.AdaptiveSearch(space()))
    second = optimizer(pipeline, stop, store=store, strategy=tr.AdaptiveSearch(space()))
    result = second.resume(questions(50), study_id=study_id)
    assert (pipeline.total, len(pipeline.calls), result.stop_reason) == (400, 400, "MaxSamples")


def test_secrets_come_back_from_the_search_space():
    choices = tr.SearchSpace(
        {"k": tr.IntegerRange(1, 2), "key": tr.Categorical((tr.Secret("a"), tr.Secret("b")))}
    )
    pipeline, store, study_id = paused_after(10, 50, strategy=tr.GridSearch(choices))
    second = optimizer(pipeline, store=store, strategy=tr.GridSearch(choices))
    for _ in range(2):
        result = second.resume(questions(50), study_id=study_id)
        assert [trial.candidate.parameters["key"].value for trial in result.trials] == ["a", "b", "a", "b"]
    assert pipeline.total == 200


def test_callbacks_hear_only_what_is_new():
    pipeline, store, study_id = paused_after(10, 50, tr.MaxTrials(2))
    tail, recorder = store.list_events(study_id)[-1].sequence, Recorder()
    optimizer(pipeline, tr.MaxTrials(2), store=store, callbacks=[recorder]).resume(
        questions(50), study_id=study_id
    )
    assert recorder.events == store.list_events(study_id, after_sequence=tail)
    assert recorder.types[0] == "study.resumed"


def test_spend_and_time_carry_over():
    now = [0.0]

    def costs(k, question, attempt):
        now[0] += 1
        tr.current_meter().add(tr.UsageRecord("model", cost=0.1))
        if pipeline.total == 4:
            study.pause()
        return 1.0

    for stop in (tr.CostBudget(1), tr.TimeBudget(10)):
        pipeline = Pipeline(costs)
        serial = settings(concurrency=1, sample_concurrency=1)
        study = optimizer(pipeline, stop, settings=serial, clock=lambda: now[0])
        study_id = study.optimize(questions(50), study_name="test").study_id
        now[0] += 1000
        study.resume(questions(50), study_id=study_id)
        assert pipeline.total == 10


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"evaluators": [tr.MetricEvaluator("quality", lambda output, example: 1 - output)]}, "quality"),
        ({"objective": tr.Objective((tr.ObjectiveTerm("quality", 2),))}, "objective"),
        ({"strategy": tr.RandomSearch(space(), seed=2)}, "strategy"),
        ({"stop_conditions": [tr.MaxTrials(3)]}, "stop conditions"),
        ({"retry_policy": tr.RetryPolicy(max_retries=5)}, "retry policy"),
        ({"adapter": Pipeline().adapter(output_mapper=abs)}, "adapter"),
        ({"examples": 51}, "dataset"),
    ],
)
def test_resume_names_what_changed(change, named):
    pipeline, store, study_id = paused_after(10, 50, tr.MaxTrials(2))
    options = dict(change)
    adapter, examples = options.pop("adapter", pipeline), options.pop("examples", 50)
    with pytest.raises(tr.ResumeError, match=named) as raised:
        optimizer(adapter, tr.MaxTrials(2), store=store, **options).resume(
            questions(examples), study_id=study_id
        )
    assert all(named in part for part in raised.value.details["changed"])


def test_an_unknown_study_is_refused():
    with pytest.raises(tr.ResumeError, match="unknown study"):
        optimizer(Pipeline()).resume(questions(1), study_id="nothing")


async def test_a_live_owner_is_never_robbed(tmp_path):
    started, finish = asyncio.Event(), asyncio.Event()

    async def waits(k, question, attempt):
        started.set()
        await finish.wait()
        return 1.0

    pipeline = Pipeline(waits)
    with tr.SQLiteStore(tmp_path / "db") as own, tr.SQLiteStore(tmp_path / "db") as other:
        owner = asyncio.create_task(
            optimizer(pipeline, tr.MaxTrials(1), store=own).aoptimize(questions(2), study_name="test")
        )
        await started.wait()
        with pytest.raises(tr.ResumeError, match="live lease") as raised:
            await optimizer(pipeline, tr.MaxTrials(1), store=other).aresume(
                questions(2), study_id=other.list_studies()[0].id
            )
        finish.set()
        assert (await owner).best_trial
    assert raised.value.retryable
    assert pipeline.total == 2


KILLED = """
import asyncio, os, signal, sys, tunarag as tr
from tests.support.studies import *

async def behave(k, question, attempt):
    os.write(1, f"{k} {question}\\n".encode())
    if pipeline.total == 330:
        os.kill(os.getpid(), signal.SIGKILL)
    await asyncio.sleep(0.002)
    return quality(k, question)

pipeline = Pipeline(behave)
run(pipeline, 100, tr.MaxTrials(6), store=tr.SQLiteStore(sys.argv[1]))
"""


def test_after_kill_9_only_the_samples_in_flight_are_repaid(tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "db"], capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    before = Counter(tuple(map(int, line.split())) for line in killed.stdout.splitlines())

    first_call = []
    pipeline = Pipeline(
        lambda k, question, attempt: first_call.append(time.monotonic()) or quality(k, question)
    )
    with tr.SQLiteStore(tmp_path / "db") as store:
        asked = time.monotonic()
        result = optimizer(pipeline, tr.MaxTrials(6), store=store).resume(
            questions(100), study_id=store.list_studies()[0].id
        )
        kinds = [event.type for event in store.list_events(result.study_id)]
    assert first_call[0] - asked < 15
    assert 1 <= (before & pipeline.calls).total() <= 32
    assert "trial.attempt.abandoned" in kinds
    assert outcome(result) == outcome(run(Pipeline(), 100, tr.MaxTrials(6)))


@pytest.mark.parametrize("stop", [tr.MaxTrials(4), tr.MaxSamples(10)])
def test_a_crash_at_any_commit_changes_no_result(tmp_path, stop):
    def uneven(k, question, attempt):
        if (k + question) % 7 == 0:
            raise ValueError
        return quality(k, question)

    async def slow_judge(output, example):
        await asyncio.sleep(0.01)
        return output

    def study(pipeline, store):
        evaluators = [tr.MetricEvaluator("quality", slow_judge), tr.MetricEvaluator("again", slow_judge)]
        limits = settings(concurrency=2, sample_concurrency=1)
        return optimizer(pipeline, stop, store=store, evaluators=evaluators, settings=limits)

    crashes = []

    def copy_the_disk(connection):
        crashes.append(tmp_path / f"crash-{len(crashes)}")
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"db{suffix}", f"{crashes[-1]}{suffix}")

    with tr.SQLiteStore(tmp_path / "db") as store:
        event.listen(store.database.read(lambda connection: connection.engine), "commit", copy_the_disk)
        whole = study(Pipeline(uneven), store).optimize(questions(3), study_name="test")

    resumed = 0
    for crash in crashes:
        disk = sqlite3.connect(crash, isolation_level=None)
        disk.execute("update studies set lease_expires_at = 0")  # as if the last heartbeat had run out
        running = disk.execute("select count(*) from studies where status = 'running'").fetchone()[0]
        stored = disk.execute("select count(*) from samples").fetchone()[0]
        disk.close()
        if running:
            pipeline = Pipeline(uneven)
            with tr.SQLiteStore(crash) as store:
                result = study(pipeline, store).resume(questions(3), study_id=whole.study_id)
            assert outcome(result) == outcome(whole)
            assert pipeline.total + stored == (12 if isinstance(stop, tr.MaxTrials) else 10)
            resumed += 1
    assert resumed > 10
