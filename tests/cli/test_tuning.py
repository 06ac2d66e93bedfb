"""The library form of `tunarag optimize`."""

import asyncio
import dataclasses

import pytest

import tunarag as tr
from tests.support import studies
from tests.support.studies import Pipeline, questions


def rising(k, question, attempt):
    return k / 10 + (question * 7 + k) % 5 / 100


def tunable(pipeline, dataset, *, adapter=None, size=8, defaults=(("k", 1),), **options):
    return tr.Tunable(
        id="test",
        adapter=adapter or pipeline.adapter(**options),
        space=studies.space(size),
        dataset=dataset,
        evaluators=[tr.MetricEvaluator("quality", studies.as_given)],
        objective=tr.Objective((tr.ObjectiveTerm("quality"),)),
        defaults=dict(defaults) or None,
    )


def a_cent(output):
    return tr.UsageRecord("model", cost=0.01)


def divided(declared, **options):
    """The ids that the search ran, those that the confirmation ran, and the result."""
    from tunarag.storage.samples import study_samples

    with tr.SQLiteStore() as store:
        result = tr.tune(declared, store, **options)
        samples = store.database.read(lambda connection: list(study_samples(connection, result.study_id)))
    searched, held = ({s.example_id for s in samples if s.held_out is out} for out in (False, True))
    return searched, held, result


@pytest.mark.parametrize("budget", [1, 17, 18, 19, 50, 200])
def test_the_search_and_the_confirmation_share_one_cap(budget):
    pipeline = Pipeline(rising)
    result = tr.tune(tunable(pipeline, questions(60)), max_samples=budget)
    assert budget - 2 <= pipeline.total <= budget
    assert max(pipeline.calls.values()) == 1
    assert (result.confirmation is not None) == (budget >= 18)
    assert ("a budget of at least 18 samples" in " ".join(result.warnings)) == (budget < 18)


def test_the_default_budget_is_finite_and_the_winner_is_confirmed():
    pipeline = Pipeline(lambda k, question, attempt: rising(k / 100, question, attempt))
    result = tr.tune(tunable(pipeline, questions(90), size=1000))
    assert pipeline.total == 1000
    assert result.confirmation.verdict is tr.Verdict.BETTER and result.confirmation.examples == 30


def test_the_split_is_seeded_and_keeps_a_repeated_question_on_one_side():
    repeats = tr.EvaluationDataset.from_records([{"id": f"q{n}", "query": str(n % 30)} for n in range(60)])
    declared = tunable(Pipeline(rising), repeats, size=3)
    searched, held, _ = divided(declared)
    assert len(searched) == 40 and len(held) == 10
    assert not {int(id[1:]) % 30 for id in searched} & {int(id[1:]) % 30 for id in held}
    assert divided(declared)[0] == searched != divided(declared, seed=1)[0]


def test_a_dataset_s_own_splits_are_kept():
    examples = [
        dataclasses.replace(e, split="test" if n >= 8 else "optimize") for n, e in enumerate(questions(12))
    ]
    searched, held, _ = divided(tunable(Pipeline(rising), tr.EvaluationDataset(examples), size=3))
    assert searched == {f"q{n}" for n in range(8)} and held == {"q8", "q9", "q10", "q11"}
    with pytest.raises(tr.DatasetError, match="nothing to search on"):
        tr.tune(tunable(Pipeline(rising), tr.EvaluationDataset(examples[8:])))


def test_examples_without_ids_keep_their_places_in_the_whole_dataset():
    dataset = tr.InMemoryDataset([{"n": n} for n in range(30)], "v1")
    declared = tunable(Pipeline(rising), dataset, size=3, input_mapper=lambda e, _: {"question": e["n"]})
    searched, held, _ = divided(declared)
    assert sorted(map(int, [*searched, *held])) == list(range(30))


def test_a_small_dataset_is_searched_whole_and_says_that_nothing_is_confirmed():
    searched, held, result = divided(tunable(Pipeline(rising), questions(29), size=2))
    assert len(searched) == 29 and not held
    assert result.best_candidate.parameters == {"k": 2}
    assert "not confirmed: too few examples" in result.warnings[-1]


def test_a_search_that_cannot_be_confirmed_still_gives_its_result():
    result = tr.tune(tunable(Pipeline(rising), questions(30), size=1))
    assert result.best_trial.is_defaults and "only one ranked trial" in result.warnings[-1]


def test_without_defaults_the_winner_meets_the_runner_up():
    result = tr.tune(tunable(Pipeline(rising), questions(30), size=3, defaults=()))
    assert not result.confirmation.against_defaults
    assert result.confirmation.winner.candidate.parameters == {"k": 3}


def test_dollars_are_shared_too_however_many_calls_are_in_flight():
    async def slow(k, question, attempt):
        await asyncio.sleep(0.02)
        return rising(k, question, attempt)

    pipeline = Pipeline(slow)
    result = tr.tune(tunable(pipeline, questions(150), usage_mapper=a_cent), max_cost=0.9)
    assert pipeline.peak > 20 and pipeline.total == 90 and result.usage.cost == pytest.approx(0.9)
    assert result.confirmation.examples == 10


def test_a_confirmation_gets_no_money_that_the_search_overspent():
    async def slow(k, question, attempt):
        await asyncio.sleep(0.02)
        return k

    result = tr.tune(tunable(Pipeline(slow), questions(60), usage_mapper=a_cent), max_cost=0.01)
    assert result.confirmation is None and "used up the budget" in result.warnings[-1]


def test_time_alone_bounds_a_run():
    result = tr.tune(tunable(Pipeline(rising), questions(60), size=10**6), max_seconds=0.3)
    assert result.stop_reason == "TimeBudget"


@pytest.mark.parametrize("budget", [{"max_samples": 90}, {"max_cost": 0.9}])
@pytest.mark.parametrize("calls", [20, 75], ids=["searching", "confirming"])
async def test_a_paused_run_resumes_within_its_budget(budget, calls):
    def pausing(k, question, attempt):
        if pipeline.total == calls:
            first.pause()
        return rising(k, question, attempt)

    pipeline, settings = Pipeline(pausing), studies.settings(concurrency=1, sample_concurrency=1)
    declared = tunable(pipeline, questions(150), usage_mapper=a_cent)
    with tr.SQLiteStore() as store:
        first = tr.Tuner(declared, store, settings=settings)
        assert await first.atune(**budget) is None
        assert pipeline.total == first.progress.samples == calls and first.confirming == (calls == 75)
        result = await tr.Tuner(declared, store, settings=settings).aresume(first.progress.study_id)
    assert result.confirmation.examples == 10
    assert pipeline.total == 90 and max(pipeline.calls.values()) == 1


def test_a_second_run_pays_for_no_sample_of_the_first():
    pipeline = Pipeline(rising)
    declared = tunable(pipeline, questions(30), size=3)
    with tr.SQLiteStore() as store:
        results = [tr.tune(declared, store) for _ in range(2)]
    assert max(pipeline.calls.values()) == 1
    assert results[0].confirmation.difference == results[1].confirmation.difference


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "several datasets; name one as the benchmark: a, b"),
        ({"benchmark": "c"}, "no dataset 'c'"),
        ({"benchmark": "a", "max_samples": 0}, "max_samples"),
        ({"benchmark": "a", "max_cost": float("nan")}, "max_cost"),
        ({"benchmark": "a", "max_seconds": 0}, "max_seconds"),
    ],
)
def test_bad_options_are_refused_before_any_call(options, message):
    pipeline = Pipeline()
    with pytest.raises(tr.ConfigurationError, match=message):
        tr.tune(tunable(pipeline, {"a": questions(3), "b": questions(4)}), **options)
    assert not pipeline.total
