import asyncio

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda

import tunarag as tr
from tests.support.studies import Listed, Pipeline, quality, run, settings, space

STRATEGIES = pytest.mark.parametrize("strategy", [tr.RandomSearch, tr.AdaptiveSearch])


def priced(pipeline, dollars, status=tr.ValueStatus.EXACT):
    return pipeline.adapter(
        usage_mapper=lambda output: [tr.UsageRecord("model", cost=dollars, status=status)]
    )


def history(*scores):
    failed = scores.count(None)
    return tr.StopContext(len(scores), 0, 0, 0, len(scores) - failed, failed, scores)


@pytest.mark.parametrize(
    ("condition", "scores", "stops"),
    [
        (tr.NoImprovement(2), (1, 1, 1), True),
        (tr.NoImprovement(2), (1, None, None), True),
        (tr.NoImprovement(2), (None, None, None), False),
        (tr.NoImprovement(2), (None, 1, 1), False),
        (tr.NoImprovement(2), (1, 2, 1), False),
        (tr.NoImprovement(1, warmup_trials=3), (1, 1), False),
        (tr.NoImprovement(1, warmup_trials=3), (1, 1, 1), True),
        (tr.NoImprovement(2, 0.5), (1, 1.3, 1.6), False),
        (tr.NoImprovement(2, 0.5), (1, 1.5, 1.5), True),
        (tr.TargetScore(0.5), (None, 0.5, 0.1), True),
        (tr.TargetScore(0.5), (None, 0.4), False),
        (tr.MaxFailures(2), (None, 1, None), True),
        (tr.MaxFailures(2, consecutive=True), (None, 1, None), False),
        (tr.MaxFailures(2, consecutive=True), (1, None, None), True),
    ],
)
def test_conditions_read_the_history(condition, scores, stops):
    assert condition.should_stop(history(*scores)) is stops


@pytest.mark.parametrize(
    "make",
    [
        lambda: tr.MaxTrials(0),
        lambda: tr.MaxSamples(True),
        lambda: tr.CostBudget(-1),
        lambda: tr.TimeBudget(float("inf")),
        lambda: tr.TargetScore(float("nan")),
        lambda: tr.NoImprovement(1, warmup_trials=0),
        lambda: tr.StopContext(1, successful_trials=2),
        lambda: tr.StopContext(2, objective_scores=(1.0,)),
    ],
)
def test_senseless_limits_are_refused(make):
    with pytest.raises(ValueError):
        make()


@STRATEGIES
def test_max_samples_is_exact_and_lifts_the_default_trial_cap(strategy):
    pipeline = Pipeline()
    result = run(pipeline, 10, tr.MaxSamples(333), strategy=strategy(space(), seed=0))
    assert (pipeline.total, len(pipeline.calls), result.stop_reason) == (333, 333, "MaxSamples")
    assert result.best_trial is not None
    assert {trial.status for trial in result.trials} == {"succeeded"}


@STRATEGIES
@pytest.mark.parametrize(("trials", "each"), [(1, 1), (4, 8)])
def test_a_cost_budget_is_over_by_at_most_the_samples_in_flight(strategy, trials, each):
    pipeline = Pipeline()
    limits = settings(concurrency=trials, sample_concurrency=each)
    result = run(priced(pipeline, 0.01), 200, tr.CostBudget(1), settings=limits, strategy=strategy(space()))
    assert 100 <= pipeline.total < 100 + trials * each
    assert result.usage.exact_cost == pytest.approx(pipeline.total * 0.01)
    assert result.stop_reason == "CostBudget"


def test_judges_and_failed_samples_count_toward_a_cost_budget():
    def spends_then_fails(k, question, attempt):
        tr.current_meter().add(tr.UsageRecord("model", cost=0.1))
        if question == 1:
            raise ValueError
        return 1.0

    async def judge(output, example):
        tr.current_meter().add(tr.UsageRecord("judge", cost=0.2))
        return output

    pipeline = Pipeline(spends_then_fails)
    serial = settings(concurrency=1, sample_concurrency=1)
    run(pipeline, 10, tr.CostBudget(1), evaluators=[tr.MetricEvaluator("quality", judge)], settings=serial)
    assert pipeline.total == 4


def test_a_time_budget_stops_within_a_trial():
    now = [0.0]

    def takes_ten_milliseconds(k, question, attempt):
        now[0] += 0.01
        return 1.0

    pipeline = Pipeline(takes_ten_milliseconds)
    limits = settings(concurrency=2, sample_concurrency=2)
    result = run(pipeline, 200, tr.TimeBudget(0.3), clock=lambda: now[0], settings=limits)
    assert 30 <= pipeline.total <= 34
    assert result.stop_reason == "TimeBudget"


def test_a_cost_budget_that_cannot_fire_names_the_model():
    calls = []

    async def unknown_model(inputs):
        calls.append(inputs)
        usage = {"input_tokens": 5, "output_tokens": 5, "total_tokens": 10}
        return AIMessage("hi", usage_metadata=usage, response_metadata={"model_name": "home-made-7b"})

    scorer = tr.MetricEvaluator("quality", lambda output, example: 1.0)
    with pytest.raises(tr.BudgetError, match=r"home-made-7b.*Price"):
        run(tr.LangChainAdapter(RunnableLambda(unknown_model)), 200, tr.CostBudget(1), evaluators=[scorer])
    assert len(calls) <= 32


def test_a_cost_budget_alone_needs_a_metered_pipeline():
    pipeline = Pipeline()
    with pytest.raises(tr.BudgetError, match="usage_mapper"):
        run(pipeline, 200, tr.CostBudget(1))
    assert pipeline.total <= 48
    assert run(Pipeline(), 20, tr.CostBudget(1), tr.MaxTrials(2)).stop_reason == "MaxTrials"


@STRATEGIES
def test_a_cost_budget_does_not_let_a_free_pipeline_run_for_ever(strategy):
    pipeline = Pipeline()
    free = pipeline.adapter(free=True)
    result = run(free, 10, tr.CostBudget(1), settings=settings(max_trials=5), strategy=strategy(space()))
    assert result.stop_reason == "MaxTrials"
    assert 50 <= pipeline.total <= 50 + 128


@STRATEGIES
@pytest.mark.parametrize("condition", [tr.TargetScore(99), tr.NoImprovement(500)])
def test_the_default_trial_cap_bounds_an_open_ended_study(strategy, condition):
    result = run(Pipeline(), 3, condition, settings=settings(max_trials=7), strategy=strategy(space()))
    assert (len(result.trials), result.stop_reason) == (7, "MaxTrials")


@pytest.mark.parametrize(
    ("condition", "trials"), [(tr.TargetScore(0.5), 3), (tr.NoImprovement(2), 5), (tr.MaxFailures(1), 4)]
)
def test_one_trial_at_a_time_stops_at_once(condition, trials):
    strategy = Listed(1, 2, 5, 0, 3, 4, 6)
    pipeline = Pipeline(lambda k, question, attempt: k / 10 + 0 / k)
    result = run(pipeline, 2, condition, strategy=strategy, settings=settings(concurrency=1))
    assert (len(result.trials), strategy.suggested) == (trials, trials)
    assert result.stop_reason == type(condition).__name__


@pytest.mark.parametrize("condition", [tr.TargetScore(0.5), tr.NoImprovement(2, min_delta=0.2)])
def test_score_conditions_stop_an_adaptive_search(condition):
    pipeline = Pipeline()
    result = run(pipeline, 40, condition, tr.MaxSamples(2000), strategy=tr.AdaptiveSearch(space(), seed=0))
    assert result.stop_reason == type(condition).__name__
    assert pipeline.total < 2000


def test_a_programs_own_condition_is_named_as_the_reason():
    class Enough:
        def should_stop(self, context):
            return context.successful_trials == 2

    async def slow(k, question, attempt):
        await asyncio.sleep(0)
        return quality(k, question)

    result = run(Pipeline(slow), 2, Enough(), settings=settings(concurrency=1))
    assert (len(result.trials), result.stop_reason) == (2, "Enough")


def test_a_spent_budget_runs_nothing():
    pipeline = Pipeline()
    result = run(pipeline, 2, tr.TimeBudget(0))
    assert (pipeline.total, result.trials, result.stop_reason) == (0, (), "TimeBudget")
