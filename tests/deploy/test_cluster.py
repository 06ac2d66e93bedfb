"""A real Dask cluster on loopback. Its workers start first, so they cannot import the tests' apps."""

import asyncio
import os
import sys
from collections import Counter

import pytest

from tests.support.postgres import free_port
from tunarag import (
    Candidate,
    ConfigurationError,
    DaskExecutor,
    EvaluationExample,
    GridSearch,
    Optimizer,
    Settings,
    SQLiteStore,
)
from tunarag.execution.executor import Call, LocalExecutor
from tunarag.storage.rows import Role
from tunarag_service.loading import load_tunables

distributed = pytest.importorskip("distributed")

HELPER = """
import functools, os

@functools.cache
def log_path():
    return {log!r}

def note(what):
    with open(log_path(), "a") as log:
        log.write(f"{{what}} {{os.getpid()}}\\n")
"""
APP = """
import dataclasses, os, threading, time
from langchain_core.runnables import RunnableLambda
from cluster_helper import note
from tests.support.models import PRICES, FakeChatModel
from tunarag import *

@dataclasses.dataclass
class Answer:
    text: str

def build(candidate):
    note(f"build-{candidate.parameters['k']}")
    model = FakeChatModel(reply=REPLY)

    def answer(given):
        question = given["question"]
        note(f"call-{candidate.parameters['k']}-{question}")
        if question == "late":
            FakeChatModel(delay=0.6).invoke(question)
        text = model.invoke(question).text
        if question == "slow":
            note("paid")
            time.sleep(1)
        if question == "bad":
            raise ValueError("no parse for sk-abcdefghijklmnopqrstuvwxyz")
        if question == "fatal" and not os.path.exists(FUSE):
            open(FUSE, "w").close()
            os.kill(os.getpid(), 9)
        return threading.Lock() if question == "lock" else Answer(text)

    return RunnableLambda(answer)

app = Tunable(
    id="app",
    adapter=LangChainAdapter(factory=build, prices=PRICES),
    space=SearchSpace({"k": IntegerRange(1, 2)}),
    dataset=EvaluationDataset.from_records([{"query": query} for query in QUESTIONS]),
    evaluators=[MetricEvaluator("typed", lambda output, example: float(type(output) is Answer))],
    objective=Objective((ObjectiveTerm("typed"),)),
)
"""


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
    ) as started:
        yield started


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the app and loads it. `connect` removes its files."""
    monkeypatch.setattr(sys, "path", sys.path[:])

    def load_app(questions=("q",), reply="first", edit=str):
        settings = f"QUESTIONS, REPLY, FUSE = {(questions, reply, str(tmp_path / 'fuse'))!r}\n"
        (tmp_path / "cluster_app.py").write_text(settings + edit(APP))
        (tmp_path / "cluster_helper.py").write_text(HELPER.format(log=str(tmp_path / "log")))
        monkeypatch.delitem(sys.modules, "cluster_app", raising=False)
        return load_tunables(str(tmp_path / "cluster_app.py"))[0]

    yield load_app
    for name in ("cluster_app", "cluster_helper"):
        sys.modules.pop(name, None)


@pytest.fixture
async def connect(cluster, tmp_path):
    executors = []

    def connected(tunable, address=None):
        executors.append(DaskExecutor(tunable.adapter, address or cluster.scheduler_address))
        for source in tmp_path.glob("*.py"):
            source.unlink()
        return executors[-1]

    yield connected
    for executor in executors:
        await executor.close()


def call(question, timeout=None):
    return Call(Candidate({"k": 1}), "k1", EvaluationExample("id", question), timeout, None)


def logged(tmp_path, prefix):
    path = tmp_path / "log"
    return (
        [line.split() for line in path.read_text().splitlines() if line.startswith(prefix)]
        if path.exists()
        else []
    )


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def pipeline_cost(extras):
    return sum(r.cost or 0 for extra in extras if extra.role is Role.PIPELINE for r in extra.records)


async def optimize(tunable, executor):
    with SQLiteStore() as store:
        return await Optimizer(
            adapter=tunable.adapter,
            strategy=GridSearch(tunable.space),
            evaluators=tunable.evaluators,
            objective=tunable.objective,
            store=store,
            settings=Settings.resolve(overrides={"sample_concurrency": 4}),
            executor=executor,
        ).aoptimize(tunable.datasets["app"], study_name="app")


async def test_each_worker_builds_a_candidate_once(load, connect, tmp_path):
    tunable = load([f"q{number}" for number in range(20)])
    result = await optimize(tunable, connect(tunable))
    assert [trial.score.mean for trial in result.trials] == [1.0, 1.0]
    calls, builds = logged(tmp_path, "call"), logged(tmp_path, "build")
    assert len(calls) == len({name for name, _ in calls}) == 40
    assert sorted(builds) == sorted(map(list, {(f"build-{name[5]}", pid) for name, pid in calls}))
    assert len({pid for _, pid in calls} - {str(os.getpid())}) == 2


@pytest.mark.parametrize("question", ["fine", "bad"])
async def test_usage_and_errors_come_back_as_they_do_locally(load, connect, question):
    async def seen(executor):
        extras = []
        outcome = await executor.execute(call(question), extras.append)
        spend, failure = outcome.spend, outcome.failure
        error = failure and (failure.summary, failure.message, failure.retryable)
        return outcome.value, error, spend.cost, spend.input_tokens, [extra.role for extra in extras]

    tunable = load()
    local = await seen(LocalExecutor(tunable.adapter))
    assert await seen(connect(tunable)) == local
    assert local[2:] == (pytest.approx(0.00012), 40, [Role.FACTORY])


async def test_a_model_call_that_outlives_its_sample_is_charged(load, connect):
    executor, extras = connect(load()), []
    outcome = await executor.execute(call("late", timeout=0.3), extras.append)
    assert outcome.failure.kind == "TimeoutError"
    await until(lambda: pipeline_cost(extras))
    assert pipeline_cost(extras) == pytest.approx(0.00012)


async def test_cancelling_keeps_the_spend_and_starts_no_queued_sample(load, connect, tmp_path):
    executor, extras = connect(load()), []
    tasks = [asyncio.create_task(executor.execute(call("slow"), extras.append)) for _ in range(30)]
    await until(lambda: len(logged(tmp_path, "paid")) >= 4)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    await executor.execute(call("fine"), lambda _: None)
    paid = len(logged(tmp_path, "paid"))
    await until(lambda: pipeline_cost(extras) == pytest.approx(paid * 0.00012))
    assert paid < 12


async def test_an_output_that_cannot_travel_fails_with_its_spend(load, connect):
    outcome = await connect(load()).execute(call("lock"), lambda _: None)
    assert "could not send the output back" in outcome.failure.message
    assert (outcome.failure.retryable, outcome.spend.input_tokens) == (False, 40)


async def test_a_pipeline_that_holds_a_real_client_is_declared_anew_on_the_worker(load, connect):
    def with_client(source):
        fixed = "(lambda lock: RunnableLambda(lambda _: lock and REPLY))(threading.Lock())"
        return source.replace("factory=build", fixed)

    for reply in ("first", "edited"):
        executor = connect(load(reply=reply, edit=with_client))
        assert (await executor.execute(call("q"), lambda _: None)).value == reply


async def test_what_a_worker_cannot_load_is_named(load, connect):
    def needing_a_file(source):
        source = source.replace("    model = ", "    LOCK.locked()\n    model = ")
        return f"import threading\nLOCK = threading.Lock()\nopen(__file__).close()\n{source}"

    with pytest.raises(ConfigurationError, match=r"FileNotFoundError.*cannot be copied"):
        await connect(load(edit=needing_a_file)).start()


async def test_a_missing_scheduler_is_named_and_retryable(load, connect, monkeypatch):
    monkeypatch.setattr("tunarag.integrations.dask.CONNECT_SECONDS", 0.2)
    executor = connect(load(), f"tcp://127.0.0.1:{free_port()}")
    with pytest.raises(ConfigurationError, match="no Dask scheduler answers"):
        await executor.start()
    assert (await executor.execute(call("q"), lambda _: None)).failure.retryable


async def test_it_connects_again_after_the_scheduler_restarts(load, connect):
    port, loopback = free_port(), {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    executor = connect(load(), f"tcp://127.0.0.1:{port}")
    for _ in range(2):
        async with (
            distributed.Scheduler(port=port, **loopback) as scheduler,
            distributed.Worker(scheduler.address, **loopback),
        ):
            assert (await executor.execute(call("q"), lambda _: None)).value.text == "first"


async def test_closing_leaves_nothing_on_the_cluster(cluster, load, connect):
    def left():
        return [
            name
            for name in (*cluster.scheduler.worker_plugins, *cluster.scheduler.plugins)
            if "tunarag" in name
        ]

    executor = connect(load())
    await executor.start()
    assert left()
    await executor.close()
    await until(lambda: not left())


async def test_a_lost_worker_costs_only_its_samples_in_flight(load, connect, tmp_path):
    tunable = load([*(f"q{number}" for number in range(10)), "fatal", *(f"r{number}" for number in range(9))])
    result = await optimize(tunable, connect(tunable))
    assert [trial.score.mean for trial in result.trials] == [1.0, 1.0]
    calls = Counter(name for name, _ in logged(tmp_path, "call"))
    assert len(calls) == 40
    assert 41 <= calls.total() <= 44
