import asyncio
import os
import sqlite3

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tests.support.studies import (
    Listed,
    Pipeline,
    Recorder,
    optimizer,
    outcome,
    questions,
    run,
    settings,
    space,
)


@pytest.fixture(params=["cache", "store", "own"])
def cache(request):
    class OwnCache:
        def __init__(self):
            self.entries = {}

        def get(self, key):
            status = tr.CacheLookupStatus.HIT if key in self.entries else tr.CacheLookupStatus.MISS
            return tr.CacheLookup(key, status, self.entries.get(key))

        def put(self, key, payload, *, privacy=None, ttl_seconds=None):
            self.entries[key] = payload

    if request.param == "store":
        store = tr.SQLiteStore()
        return {"cache": store, "store": store}
    return {"cache": tr.SQLiteCache() if request.param == "cache" else OwnCache()}


def test_a_second_study_pays_for_nothing_and_still_sees_true_cost(cache):
    async def slow(k, question, attempt):
        await asyncio.sleep(0.03)
        return k / 10

    pipeline, recorder = Pipeline(slow), Recorder()
    adapter = pipeline.adapter(usage_mapper=lambda output: [tr.UsageRecord("model", cost=0.002)])
    terms = (
        tr.ObjectiveTerm(name, weight) for name, weight in [("quality", 1), ("cost", 0), ("latency_ms", 0)]
    )
    options = {"objective": tr.Objective(tuple(terms)), **cache}
    first = run(adapter, 4, tr.MaxTrials(2), **options)
    second = run(adapter, 4, tr.MaxTrials(2), callbacks=[recorder], **options)

    assert pipeline.total == 8
    assert outcome(second) == outcome(first)
    assert second.best_trial.metric("cost").value == 0.002
    assert second.best_trial.metric("latency_ms").value >= 29
    assert [(trial.cached, len(trial.usage)) for trial in second.trials] == [(True, 0)] * 2
    assert (second.usage.exact_cost, recorder.types.count("trial.cache_hit")) == (0, 2)


def test_a_dataset_that_grows_pays_for_the_new_example_only(cache):
    pipeline = Pipeline()
    run(pipeline, 200, tr.MaxTrials(2), **cache)
    result = run(pipeline, 201, tr.MaxTrials(2), **cache)
    assert pipeline.total == 402
    assert not any(trial.cached for trial in result.trials)


def test_reused_samples_do_not_use_up_max_samples(cache):
    pipeline = Pipeline()
    run(pipeline, 10, tr.MaxTrials(3), **cache)
    result = run(pipeline, 10, tr.MaxSamples(10), **cache)
    assert (pipeline.total, len(result.trials)) == (40, 4)


def test_an_edited_scorer_scores_again_without_a_pipeline_call(cache):
    def rich(k, question, attempt):
        return {"answer": AIMessage("yes"), "documents": [Document("text", metadata={"rank": (1, 2)})]}

    seen = []

    def first(output, example):
        seen.append(output)
        return 0.25

    def edited(output, example):
        seen.append(output)
        return 0.75

    pipeline = Pipeline(rich)
    for scorer, score in [(first, 0.25), (edited, 0.75), (edited, 0.75), (first, 0.25)]:
        result = run(
            pipeline, 1, tr.MaxTrials(1), evaluators=[tr.MetricEvaluator("quality", scorer)], **cache
        )
        assert result.best_trial.objective.score == score
    assert pipeline.total == 1
    assert seen == [rich(0, 0, 0)] * 2


def test_an_edited_prompt_or_lambda_runs_again(cache):
    def score(prompt, measure):
        chain = PromptTemplate.from_template(prompt) | RunnableLambda(measure)
        trial = run(tr.LangChainAdapter(chain), 1, tr.MaxTrials(1), **cache).best_trial
        return trial.objective.score, trial.cached

    def length(prompt):
        return len(prompt.text)

    assert score("{question}?", length) == (2, False)
    assert score("{question}?", length) == (2, True)
    assert score("{question}??", length) == (3, False)
    assert score("{question}?", lambda prompt: 7) == (7, False)
    assert score("{question}?", lambda prompt: 8) == (8, False)


def test_an_opaque_pipeline_is_reused_only_with_an_identity(cache, tmp_path):

    outside = sqlite3.connect(tmp_path / "corpus.db", check_same_thread=False)

    async def looks_up(inputs):
        return outside.execute("select 1").fetchone()[0]

    def cached(**identity):
        adapter = tr.LangChainAdapter(RunnableLambda(looks_up), **identity)
        return run(adapter, 1, tr.MaxTrials(1), **cache).best_trial.cached

    assert [cached(), cached(), cached(identity="v1"), cached(identity="v1")] == [False, False, False, True]


def test_an_output_that_was_not_stored_is_reused_only_for_its_own_scores(cache):
    pipeline = Pipeline(lambda k, question, attempt: object())
    scorers = [lambda output, example: 1.0, lambda output, example: 2.0]
    calls = []
    for scorer in (scorers[0], scorers[0], scorers[1]):
        run(pipeline, 1, tr.MaxTrials(1), evaluators=[tr.MetricEvaluator("quality", scorer)], **cache)
        calls.append(pipeline.total)
    assert calls == [1, 1, 2]


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ("read_write", "off", 2),
        ("read_only", "read_write", 2),
        ("write_only", "read_only", 1),
        ("write_only", "write_only", 2),
    ],
)
def test_the_cache_policy_is_kept(first, second, calls):
    pipeline, cache = Pipeline(), tr.SQLiteCache()
    for policy in (first, second):
        run(pipeline, 1, tr.MaxTrials(1), cache=cache, settings=settings(cache_policy=policy))
    assert pipeline.total == calls


def test_a_broken_cache_is_reported_and_costs_no_trial():
    class Broken:
        def get(self, key):
            raise OSError

        def put(self, key, payload, **options):
            raise OSError

    class Garbled(Broken):
        def get(self, key):
            return tr.CacheLookup(key, tr.CacheLookupStatus.HIT, b"[]")

    for cache, event in [(Broken(), "trial.cache_read_failed"), (Garbled(), "trial.cache_decode_failed")]:
        recorder = Recorder()
        assert run(Pipeline(), 5, tr.MaxTrials(1), cache=cache, callbacks=[recorder]).best_trial
        assert [kind for kind in recorder.types if "cache" in kind] == [event, "trial.cache_write_failed"]


@pytest.mark.parametrize("strategy", [tr.RandomSearch, tr.AdaptiveSearch])
def test_a_fork_scores_stored_outputs_with_new_evaluators(strategy):
    pipeline, store = Pipeline(lambda k, question, attempt: k / 10 + question / 100), tr.SQLiteStore()
    parent = run(pipeline, 6, store=store, strategy=strategy(space(4)))
    worse_is_better = tr.MetricEvaluator("quality", lambda output, example: -output)
    forker = optimizer(pipeline, store=store, strategy=strategy(space(4)), evaluators=[worse_is_better])
    fork = forker.fork(questions(6), study_id=parent.study_id)

    assert pipeline.total == 24
    assert (parent.best_candidate.parameters, fork.best_candidate.parameters) == ({"k": 4}, {"k": 1})
    assert [study.id for study in store.list_studies()] == [parent.study_id, fork.study_id]


def test_a_fork_continues_a_failed_study():
    class Breaks(Listed):
        async def observe(self, candidate, metrics, usage):
            raise RuntimeError

    def first_try_fails(k, question, attempt):
        if question == 0 and not attempt:
            raise ValueError
        return k / 10

    pipeline, store = Pipeline(first_try_fails), tr.SQLiteStore()
    with pytest.raises(tr.SearchSpaceError):
        run(pipeline, 5, store=store, strategy=Breaks(1, 2), settings=settings(concurrency=1))
    forker = optimizer(pipeline, store=store, strategy=Listed(1, 2))
    result = forker.fork(questions(5), study_id=store.list_studies()[0].id)

    assert [trial.metric("quality").coverage for trial in result.trials] == [1.0, 0.8]
    assert [pair for pair, count in pipeline.calls.items() if count > 1] == [(1, 0)]


def test_a_fork_of_another_pipeline_takes_no_sample():
    pipeline, store = Pipeline(), tr.SQLiteStore()
    parent = run(pipeline, 3, tr.MaxTrials(2), store=store)
    optimizer(pipeline.adapter(identity="v2"), tr.MaxTrials(2), store=store).fork(
        questions(3), study_id=parent.study_id
    )
    assert pipeline.total == 12


def test_a_fork_leaves_out_candidates_beyond_its_space():
    pipeline, store = Pipeline(), tr.SQLiteStore()
    parent = run(pipeline, 2, store=store, strategy=tr.GridSearch(space(5)))
    fork = optimizer(pipeline, store=store, strategy=tr.GridSearch(space(3))).fork(
        questions(2), study_id=parent.study_id
    )
    assert ([trial.candidate.parameters["k"] for trial in fork.trials], pipeline.total) == ([1, 2, 3], 10)


def test_any_variable_that_the_pipeline_reads_separates_its_samples_but_stops_no_fork(monkeypatch):
    async def answer(inputs):
        return float(os.environ["VARIANT"])

    adapter, store = tr.LangChainAdapter(RunnableLambda(answer)), tr.SQLiteStore()
    trials = []
    for variant in "121":
        monkeypatch.setenv("VARIANT", variant)
        result = run(adapter, 1, tr.MaxTrials(1), store=store, cache=store)
        trials.append((result.best_trial.objective.score, result.best_trial.cached))
    assert trials == [(1, False), (2, False), (1, True)]

    monkeypatch.setenv("VARIANT", "3")
    fork = optimizer(adapter, tr.MaxTrials(1), store=store).fork(questions(1), study_id=result.study_id)
    assert fork.best_trial.cached
