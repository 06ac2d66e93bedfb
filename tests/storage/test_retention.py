"""`tunarag prune` and `tunarag delete`, beside a real optimizer and the real app."""

import asyncio
import contextlib

import httpx
import pytest
from langchain_core.runnables import RunnableLambda
from sqlalchemy import func, select, update
from typer.testing import CliRunner

import tunarag as tr
from tests.support.studies import Listed, optimizer
from tunarag.storage import tables
from tunarag_service import create_app
from tunarag_service.cli import app as cli

DAY = 86_400


def tunarag(*arguments):
    return CliRunner().invoke(cli, list(arguments), catch_exceptions=False).output


def declared(marker, examples=3, before=None):
    async def answer(given):
        if before:
            await before(given["question"])
        if given["question"].endswith("-2"):
            raise ValueError(given["question"])
        return given["question"] * 20

    return tr.Tunable(
        id="app",
        adapter=tr.LangChainAdapter(
            RunnableLambda(answer), usage_mapper=lambda _: tr.UsageRecord("model", cost=0.5), identity="v1"
        ),
        space=tr.SearchSpace({"k": tr.IntegerRange(1, 9)}),
        dataset=tr.EvaluationDataset.from_records(
            [{"id": f"q{n}", "query": f"{marker}-{n}"} for n in range(examples)]
        ),
        evaluators=[tr.MetricEvaluator("quality", lambda output, example: 1.0)],
        objective=tr.Objective((tr.ObjectiveTerm("quality"),)),
    )


async def study(store, tunable, **options):
    options |= {"strategy": Listed(1), "evaluators": tunable.evaluators, "store": store}
    tuner = optimizer(tunable.adapter, tr.MaxTrials(1), **options)
    return (await tuner.aoptimize(tunable.datasets["app"], study_name="study")).study_id


@contextlib.asynccontextmanager
async def serving(store, tunable):
    app = create_app(tunable, db=store, token="token")
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://app", headers={"Authorization": "Bearer token"}
    ) as client:

        async def post(request_id, *ids, **scoring):
            body = scoring or {"config": {"k": 1}, "examples": [{"example_id": id} for id in ids]}
            path = f"/traigent/v1/{'evaluate' if scoring else 'execute'}"
            return await client.post(path, json={"request_id": request_id, "tunable_id": "app", **body})

        yield post
    await app.state.service.stop()


def age(store, days):
    """Moves all that is stored so far into the past."""
    for table in tables.metadata.tables.values():
        if "created_at" in table.c:
            older = update(table).values(created_at=table.c.created_at - days * DAY)
            store.database.write(lambda connection, older=older: connection.execute(older))


def filled(store):
    counts = {
        name: store.database.read(lambda c, table=table: c.scalar(select(func.count()).select_from(table)))
        for name, table in tables.metadata.tables.items()
        if name not in ("tunarag_version", "writers", "sessions")
    }
    return {name: count for name, count in counts.items() if count}


@pytest.fixture
def store(shared_db):
    with tr.SQLiteStore(shared_db) as opened:
        yield opened


async def test_deleting_a_study_leaves_no_row_of_it_and_all_of_the_others(store, shared_db):
    with tr.SQLiteCache(shared_db) as cache:
        await study(store, declared("kept", 2), cache=cache)
        before = filled(store)
        gone = [await study(store, declared("kept", 5)), await study(store, declared("gone"), cache=cache)]
    everything = filled(store)
    counts = "cache entries: 4, samples: 8, studies: 2"
    with pytest.raises(tr.ConfigurationError, match="unknown"):
        tunarag("delete", *gone, "unknown", "--db", shared_db)
    assert tunarag("delete", *gone, "--db", shared_db, "--dry-run") == f"Would remove {counts}.\n"
    assert filled(store) == everything
    assert tunarag("delete", *gone, "--db", shared_db) == f"Removed {counts}.\n"
    del before["cache"]  # those entries also held the answers of a deleted study
    assert filled(store) == before


async def test_deleted_content_is_gone_from_the_files(tmp_path):
    def on_disk(marker):
        return any(marker in path.read_bytes() for path in tmp_path.iterdir())

    path = str(tmp_path / "studies.db")
    with tr.SQLiteStore(path) as store, tr.SQLiteCache(path) as cache:
        both = [study(store, declared(marker, 600), cache=cache) for marker in ("SECRET", "PUBLIC")]
        secret, _ = await asyncio.gather(*both)
        assert on_disk(b"SECRET")
        tunarag("delete", secret, "--db", path)
        assert (on_disk(b"SECRET"), on_disk(b"PUBLIC")) == (False, True)


async def test_pruning_goes_by_the_last_activity(store, shared_db):
    await study(store, declared("old"))
    touched = await study(store, declared("touched"))
    with tr.SQLiteCache(shared_db) as cache:
        cache.put(tr.CacheKey.from_parts("own", "old"), b"old")
        age(store, 31)
        cache.put(tr.CacheKey.from_parts("own", "new"), b"new")
    store.append_event(touched, "note", {})
    assert tunarag("prune", "--older-than", "5w", "--db", shared_db) == "Removed nothing.\n"
    output = tunarag("prune", "--older-than", "30d", "--db", shared_db)
    assert output == "Removed cache entries: 1, samples: 3, studies: 1.\n"
    assert [found.id for found in store.list_studies()] == [touched]


async def test_a_pruned_request_is_refused_and_its_spend_stays(store, shared_db):
    calls = []

    async def count(question):
        calls.append(question)

    async with serving(store, declared("question", before=count)) as post:
        output_id = (await post("old", "q0")).json()["outputs"][0]["output_id"]
        items = [{"example_id": "q0", "output_id": output_id}, {"example_id": "q1", "output": "inline"}]
        assert (await post("scoring", evaluations=items)).json()["status"] == "completed"
        age(store, 2)
        recent = await post("recent", "q1")
        assert (
            tunarag("prune", "--older-than", "1d", "--db", shared_db) == "Removed requests: 2, samples: 1.\n"
        )
        assert "scores" not in filled(store)
        refused = await post("old", "q0")
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "REQUEST_PRUNED")
        assert (await post("recent", "q1")).content == recent.content

        tunarag("delete", store.list_studies()[0].id, "--db", shared_db)
        assert filled(store) == {"requests": 3, "spend": 1}
        assert store.database.read(lambda c: c.scalar(select(tables.spend.c.cost))) == 1.0
        assert (await post("recent", "q1")).status_code == 409
        assert (await post("new", "q1")).json()["status"] == "completed"
    assert calls == ["question-0", "question-1", "question-1"]


@pytest.mark.parametrize("served", [False, True])
async def test_work_under_way_is_left_alone(store, shared_db, served):
    go_on = asyncio.Event()

    async def hold(question):
        if question.endswith("-1"):
            await go_on.wait()

    tunable = declared("question", 2, before=hold)
    async with serving(store, tunable) as post:
        work = asyncio.create_task(post("live", "q0", "q1") if served else study(store, tunable))
        while not (work.done() or "samples" in filled(store)):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        [live] = [found.id for found in store.list_studies()]
        assert live in tunarag("prune", "--older-than", "0s", "--db", shared_db)
        with pytest.raises(tr.StoreError, match="under way"):
            tunarag("delete", live, "--db", shared_db)
        go_on.set()
        result = await work
    assert (result.json()["status"] if served else store.get_study(result).status) == "completed"
    assert filled(store)["samples"] == filled(store)["examples"] == 2


@pytest.mark.parametrize(("older_than", "reason"), [("30", "such as 30d"), ("30d", "no database")])
def test_a_mistake_creates_and_removes_nothing(tmp_path, older_than, reason):
    with pytest.raises(tr.ConfigurationError, match=reason):
        tunarag("prune", "--older-than", older_than, "--db", str(tmp_path / "typo.db"))
    assert not list(tmp_path.iterdir())
