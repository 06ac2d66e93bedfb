import asyncio
import csv
import json

import pytest
from httpx import ASGITransport, AsyncClient

import tunarag as tr
from tests.support.server import TOKEN
from tests.support.studies import Pipeline, as_given, optimizer, settings, space
from tunarag_service import create_app

SEARCHED = 10
ONE_SLOT = settings(concurrency=1, sample_concurrency=1)


def dataset(held_out=30, extra=()):
    splits = ["optimize"] * SEARCHED + ["test"] * held_out
    rows = [{"id": f"q{n}", "query": str(n), "split": split} for n, split in enumerate(splits)]
    return tr.EvaluationDataset.from_records([*rows, *extra])


def rising(k, question, attempt):
    return k / 10 + (k * question) % 7 / 100


class Case:
    """A finished search over k from 1 to 4. Each call costs a cent."""

    def __init__(self, behave=rising, *, defaults=1, data=None, limits=None, evaluate=as_given, **tunable):
        self.pipeline, self.data, self.store = Pipeline(behave), data or dataset(), tr.SQLiteStore()
        shared = {
            "evaluators": [tr.MetricEvaluator("quality", evaluate)],
            "objective": tr.Objective((tr.ObjectiveTerm("quality"),), limits=limits or {}),
            "defaults": defaults and {"k": defaults},
        }
        adapter = self.pipeline.adapter(usage_mapper=lambda output: [tr.UsageRecord("model", 1, 1, 0.01)])
        self.parts = {"id": "t", "adapter": adapter, "space": space(9), "dataset": self.data}
        self.parts |= shared | tunable
        self.optimizer = optimizer(adapter, strategy=tr.GridSearch(space(4)), store=self.store, **shared)

    def search(self):
        self.id = self.optimizer.optimize(self.data.select("optimize"), study_name="study").study_id
        self.pipeline.calls.clear()
        return self

    def confirm(self, changed=None, **options):
        return tr.confirm(tr.Tunable(**self.parts | (changed or {})), self.store, self.id, **options)

    @property
    def questions(self):
        return {question for _, question in self.pipeline.calls}


def k_of(contestant):
    return contestant.candidate.parameters["k"]


def test_a_real_gain_is_confirmed_recorded_and_reported(tmp_path):
    case = Case().search()
    result = case.confirm()
    confirmation = result.confirmation
    assert (confirmation.verdict, k_of(confirmation.winner), confirmation.examples) == ("better", 4, 30)
    assert [k_of(entry) for entry in (confirmation.baseline, *confirmation.finalists)] == [1, 4, 3]
    assert confirmation.difference.low < 0.3 < confirmation.difference.high
    assert case.questions == set(range(10, 40))
    assert case.pipeline.total == 90 == tr.confirmation_samples(30, has_defaults=True)
    assert result.usage.cost == pytest.approx(1.30) and result.best_trial.examples == SEARCHED
    report = json.loads(result.to_json())["confirmation"]
    assert (report["verdict"], report["winner"]) == ("better", {"k": 4})
    assert report["summary"].startswith(
        f"Trial {result.best_trial.sequence} is better than the defaults: +0.3"
    )
    with result.write_csv(tmp_path / "trials.csv").open() as file:
        winners = [row["trial_id"] for row in csv.DictReader(file) if row["confirmation.winner"] == "True"]
    assert winners == [result.best_trial.id]


def test_asked_again_it_gives_the_stored_answer_with_no_call():
    case = Case().search()
    first = case.confirm(max_samples=30)
    assert case.confirm() == first == case.optimizer.confirm(case.data, study_id=case.id)
    assert case.optimizer.resume(case.data.select("optimize"), study_id=case.id) == first
    assert case.pipeline.total == 30
    with pytest.raises(tr.ConfigurationError, match="other defaults"):
        case.confirm({"defaults": {"k": 2}})


def test_confirming_anew_uses_only_examples_that_are_still_unseen():
    case = Case().search()
    case.confirm(max_samples=30)
    used = case.questions
    case.pipeline.calls.clear()
    assert case.confirm(again=True).confirmation.examples == 20
    assert case.questions == set(range(10, 40)) - used


def test_a_winner_that_only_fitted_the_search_loses_to_the_defaults():
    case = Case(lambda k, question, _: (k if question < SEARCHED else 9 - k) / 10).search()
    result = case.confirm()
    assert (result.confirmation.verdict, k_of(result.confirmation.winner)) == ("worse", 1)
    assert k_of(result.best_trial) == 4 and "overrule" in result.warnings[0]


def test_a_gain_within_noise_says_how_many_examples_would_tell():
    def noisy(k, question, _):
        return k / 10 if question < SEARCHED else float(question % 2 if k == 1 else question % 5 < 3)

    confirmation = Case(noisy).search().confirm().confirmation
    assert (confirmation.verdict, confirmation.winner) == (tr.Verdict.NOT_DISTINGUISHABLE, None)
    assert 300 < confirmation.examples_needed < 700 and "would tell" in confirmation.summary


def test_the_promotion_policy_and_the_number_of_finalists_set_the_bar():
    def confirmed(finalists=1, **policy):
        case = Case(promotion_policy=tr.PromotionPolicy(**policy)).search()
        return case.confirm(finalists=finalists).confirmation

    assert confirmed(min_effect={"quality": 0.35}).verdict == "not_distinguishable"
    assert confirmed(alpha=0.05).difference.low > confirmed(alpha=0.025).difference.low
    assert confirmed(2, alpha=0.05).difference == confirmed(alpha=0.025).difference


@pytest.mark.parametrize("fault", ["limit", "misses"])
def test_a_finalist_that_falls_short_on_held_out_examples_cannot_win(fault):
    def behave(k, question, attempt):
        if k == 4 and question >= SEARCHED:
            return 0.9 if fault == "limit" else (None if question % 5 == 0 else 0.5)
        return rising(k, question, attempt)

    confirmation = Case(behave, limits={"quality": 0.6}).search().confirm().confirmation
    assert k_of(confirmation.winner) == 3
    assert ("over the limit" if fault == "limit" else "missed 6 of 30") in confirmation.finalists[0].problem


def test_without_defaults_the_winner_meets_the_runner_up():
    case = Case(defaults=None).search()
    confirmation = case.optimizer.confirm(case.data, study_id=case.id).confirmation
    assert (confirmation.against_defaults, k_of(confirmation.baseline), k_of(confirmation.winner)) == (
        False,
        3,
        4,
    )
    assert "runner-up" in confirmation.summary
    assert case.pipeline.total == 60 == tr.confirmation_samples(30, has_defaults=False)


def test_defaults_that_the_search_never_tried_run_but_do_not_rank():
    case = Case(defaults=9).search()
    result = case.confirm()
    assert (k_of(result.confirmation.winner), k_of(result.best_trial), len(result.trials)) == (9, 4, 4)
    assert {trial.status for trial in case.store.list_trials(case.id)} == {tr.TrialStatus.SUCCEEDED}


def test_defaults_that_won_the_search_are_no_finalist():
    confirmation = Case(defaults=4).search().confirm().confirmation
    assert [k_of(entry) for entry in confirmation.finalists] == [3, 2] and k_of(confirmation.winner) == 4


def test_a_question_that_the_search_saw_is_not_held_out_under_another_id():
    twins = [{"id": f"twin{n}", "query": f" {n} ", "reference": "x", "split": "test"} for n in (1, 2, 3, 10)]
    case = Case(data=dataset(4, twins)).search()
    assert case.confirm().confirmation.examples == 4 and case.questions == {10, 11, 12, 13}


def test_examples_that_any_relative_ran_are_not_held_out():
    case = Case().search()
    parent, everything = case.id, list(case.data)
    case.optimizer.fork(tr.InMemoryDataset(tuple(everything[:30]), "more"), study_id=parent)
    case.id = case.optimizer.fork(case.data.select("optimize"), study_id=parent).study_id
    case.pipeline.calls.clear()
    case.confirm()
    assert case.questions == set(range(30, 40))
    case.id = parent
    with pytest.raises(tr.DatasetError, match="with_splits"):
        case.confirm()


def test_it_picks_the_benchmark_that_the_study_ran_on():
    other = tr.EvaluationDataset.from_records([{"query": str(n), "split": "test"} for n in range(100, 120)])
    case = Case().search()
    case.confirm({"dataset": {"other": other, "ours": case.data}})
    assert case.questions == set(range(10, 40))


def test_it_refuses_before_any_call():
    case = Case().search()
    edited = {
        "adapter": case.pipeline.adapter(identity="v2"),
        "evaluators": [tr.MetricEvaluator("quality", lambda output, example: 1.0)],
        "objective": tr.Objective((tr.ObjectiveTerm("quality", 2),)),
    }
    for name, part in edited.items():
        with pytest.raises(tr.ConfigurationError, match=f"Changed: {name.rstrip('s')}"):
            case.confirm({name: part})
    with pytest.raises(tr.DatasetError, match="has none"):
        case.confirm(dataset=case.data.select("optimize"))
    with pytest.raises(tr.BudgetError, match="at least 6 samples"):
        case.confirm(max_samples=5)
    with pytest.raises(tr.ConfigurationError, match="no longer holds"):
        case.confirm({"space": space(2)})
    with pytest.raises(tr.ConfigurationError, match="unknown study"):
        case.optimizer.confirm(case.data, study_id="nope")
    assert case.pipeline.total == 0 and case.confirm().confirmation.verdict == "better"


def test_a_paused_study_must_end_first():
    case = Case(lambda *_: case.optimizer.pause() or 0.5)
    case.search()
    with pytest.raises(tr.ConfigurationError, match="resume it"):
        case.confirm()


def test_a_cap_on_cost_ends_it_with_a_verdict_on_the_examples_so_far():
    case = Case().search()
    with pytest.raises(tr.BudgetError, match="max_seconds"):
        case.confirm(max_seconds=0)
    with pytest.raises(tr.BudgetError, match="max_cost"):
        case.confirm(max_cost=0.04, settings=ONE_SLOT)
    confirmation = case.confirm(max_cost=0.25, settings=ONE_SLOT).confirmation
    assert (case.pipeline.total, confirmation.examples, confirmation.stop_reason) == (25, 8, "max_cost")


def test_an_outage_stops_it_early_and_uses_up_no_example():
    broken = []
    case = Case(lambda *call: 1 / 0 if broken else rising(*call)).search()
    broken.append(True)
    with pytest.raises(tr.AdapterError, match="ZeroDivisionError"):
        case.confirm(settings=ONE_SLOT)
    assert case.pipeline.total == 18
    broken.clear()
    confirmation = case.confirm().confirmation
    assert (confirmation.examples, confirmation.winner.misses, confirmation.set_aside) == (30, 0, ())


async def test_after_an_interruption_no_stored_sample_is_paid_for_again():
    class Judge:
        def __init__(self):
            self.patience, self.stuck = 1000, asyncio.Event()

        def fingerprint(self):
            return "judge"

        async def __call__(self, output, example):
            self.patience -= 1
            if self.patience == 0:
                self.stuck.set()
                await asyncio.Event().wait()
            return output

    judge = Judge()
    case = await asyncio.to_thread(Case(evaluate=judge).search)
    judge.patience = 41
    task = asyncio.create_task(tr.aconfirm(tr.Tunable(**case.parts), case.store, case.id, settings=ONE_SLOT))
    await judge.stuck.wait()
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert case.pipeline.total == 41
    resumed = await case.optimizer.aconfirm(case.data, study_id=case.id)
    unbroken = await asyncio.to_thread(lambda: Case().search().confirm())
    assert case.pipeline.total == 90 and resumed.confirmation.difference == unbroken.confirmation.difference


async def test_it_confirms_a_study_that_was_driven_over_http():
    case = Case()
    tunable = tr.Tunable(**case.parts, combined=True)
    app = create_app([tunable], db=case.store, token=TOKEN)
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with (
        app.router.lifespan_context(app),
        AsyncClient(transport=ASGITransport(app), base_url="http://localhost", headers=headers) as client,
    ):
        for k in (2, 3, 4):
            examples = [{"example_id": f"q{n}"} for n in range(SEARCHED)]
            body = {"tunable_id": "t", "benchmark_id": "t", "config": {"k": k}, "examples": examples}
            (
                await client.post("/traigent/v1/execute", json=body | {"request_id": f"r{k}"})
            ).raise_for_status()
        (study,) = case.store.list_studies()
        with pytest.raises(tr.ConfigurationError, match="Changed: evaluators"):
            edited = {"evaluators": [tr.MetricEvaluator("quality", lambda output, example: 1.0)]}
            await tr.aconfirm(tr.Tunable(**case.parts | edited), case.store, study.id)
        confirmation = (await tr.aconfirm(tunable, case.store, study.id)).confirmation
    assert (k_of(confirmation.baseline), k_of(confirmation.winner), confirmation.examples) == (1, 4, 30)
