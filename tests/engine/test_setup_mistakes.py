import asyncio

import pytest

import tunarag as tr
from tests.support.studies import Pipeline, optimizer, questions, run, space


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"cache": "cache.db"}, "SQLiteCache"),
        ({"cache": True}, "SQLiteCache"),
        ({"store": "studies.db"}, "SQLiteStore"),
        ({"evaluators": [lambda output, example: 1.0]}, "MetricEvaluator"),
        ({"stop_conditions": [3]}, "each stop condition"),
        ({"stop_conditions": [tr.MaxTrials]}, "the class MaxTrials"),
        ({"callbacks": [print]}, "on_event"),
        ({"strategy": space()}, "AdaptiveSearch"),
        ({"objective": "quality"}, "ObjectiveTerm"),
        ({"settings": {"concurrency": 1}}, "Settings"),
        ({"retry_policy": 3}, "RetryPolicy"),
    ],
)
def test_a_wrong_part_is_named_before_any_call(options, advice):
    pipeline = Pipeline()
    with pytest.raises(TypeError, match=advice):
        run(pipeline, 2, **options)
    assert pipeline.total == 0


@pytest.mark.parametrize("kind", [tr.GridSearch, tr.RandomSearch, tr.AdaptiveSearch])
def test_studies_that_run_at_once_with_one_strategy_each_search_the_whole_space(kind):
    async def both(study):
        return await asyncio.gather(*(study.aoptimize(questions(n), study_name="test") for n in (3, 4)))

    with optimizer(Pipeline(), tr.MaxSamples(100), strategy=kind(space(5))) as study:
        results = asyncio.run(both(study))
    assert [[trial.examples for trial in result.trials] for result in results] == [[3] * 5, [4] * 5]


@pytest.mark.parametrize("defaults", [{"kk": 2}, {"k": "2"}, {"k": None}])
def test_defaults_with_no_place_in_the_space_are_named_and_the_search_goes_on(defaults):
    with pytest.warns(UserWarning, match="defaults.*'k'"):
        result = run(Pipeline(), 4, tr.MaxSamples(12), strategy=tr.AdaptiveSearch(space()), defaults=defaults)
    assert result.best_candidate is not None


@pytest.mark.parametrize("kind", [tr.RandomSearch, tr.AdaptiveSearch])
@pytest.mark.parametrize("free", [False, True])
def test_a_limit_that_nothing_measures_does_not_burn_the_budget(kind, free):
    pipeline = Pipeline()
    objective = tr.Objective((tr.ObjectiveTerm("quality"),), limits={"cost": 0.002})
    result = run(
        pipeline.adapter(free=free), 8, tr.MaxSamples(160), strategy=kind(space()), objective=objective
    )
    if free:
        assert (result.stop_reason, pipeline.total) == ("MaxSamples", 160)
    else:
        assert result.stop_reason == "unmeasured_limit"
        assert pipeline.total < 130
        assert "cost is unknown" in result.warnings[0]
