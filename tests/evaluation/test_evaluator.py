import math
import threading

import numpy as np
import pytest

from tunarag import EvaluationError, MetricEvaluator, MetricValue, Recall, TokenF1, ValueStatus
from tunarag.evaluation.evaluator import accepted_kwargs, evaluate, metric_names
from tunarag.fingerprints import fingerprint_of

UNAVAILABLE = MetricValue("m", None, ValueStatus.UNAVAILABLE, 0.0)


class Custom:
    def __init__(self, result):
        self.result = result

    async def evaluate(self, output, example):
        return self.result


@pytest.mark.parametrize(
    ("score", "metric"),
    [
        (np.float32(0.5), MetricValue("m", 0.5)),
        (None, UNAVAILABLE),
        (math.nan, UNAVAILABLE),
        (math.inf, UNAVAILABLE),
    ],
)
async def test_scores_are_normalised(score, metric):
    async def scorer(output, example):
        return score

    for evaluator in (MetricEvaluator("m", scorer), Custom([MetricValue("m", score)])):
        [result] = await evaluate(evaluator, "out", "example", {})
        assert (result, type(result.value)) == (metric, type(metric.value))


@pytest.mark.parametrize(
    ("evaluator", "cause"),
    [
        (MetricEvaluator("m", lambda output, example: True), "wrap it in float"),
        (MetricEvaluator("m", lambda output, example: "0.5"), "gave a str"),
        (Custom([MetricValue("m", "0.5")]), "gave a str"),
        (Custom({"m": 1.0}), "MetricValue"),
        (Custom(None), "MetricValue"),
        (Custom([MetricValue("m", 1), MetricValue("m", 2)]), "twice"),
        (Custom([MetricValue("tunarag.objective", 1)]), "reserved"),
    ],
)
async def test_bad_results_say_what_is_wrong(evaluator, cause):
    with pytest.raises(EvaluationError, match=cause):
        await evaluate(evaluator, "out", "example", {})


async def test_sync_code_runs_off_the_loop():
    class Sync:
        def evaluate(self, output, example):
            return [MetricValue("m", threading.get_ident())]

    for evaluator in (Sync(), MetricEvaluator("m", lambda output, example: threading.get_ident())):
        [metric] = await evaluate(evaluator, "out", "example", {})
        assert metric.value != threading.get_ident()


@pytest.mark.parametrize(
    ("scorer", "accepted", "score"),
    [
        (lambda output, example: 0, frozenset(), 0),
        (lambda output, example, k=1: k, {"k"}, 7),
        (lambda *pair, k=1: k, {"k"}, 7),
        (lambda output, example, **options: len(options), None, 2),
    ],
)
async def test_a_scorer_gets_only_the_kwargs_that_it_declares(scorer, accepted, score):
    evaluator = MetricEvaluator("m", scorer)
    assert accepted_kwargs(evaluator) == accepted
    assert await evaluate(evaluator, "out", "example", {"k": 7, "other": 1}) == (MetricValue("m", score),)


def test_what_is_known_before_running():
    assert metric_names(MetricEvaluator("m", max)) == ("m",)
    assert (metric_names(Custom([])), accepted_kwargs(Custom([]))) == (None, frozenset())


def test_a_fingerprint_follows_code_and_settings():
    def evaluators():
        return [
            MetricEvaluator("m", lambda output, example: 1),
            MetricEvaluator("m", lambda output, example: 2),
            MetricEvaluator("m", lambda output, example: 2, identity={"index": "v2"}),
            Recall(3, name="m"),
            Recall(4, name="m"),
            TokenF1(name="m"),
        ]

    prints = [fingerprint_of(evaluator) for evaluator in evaluators()]
    assert len({one.digest for one in prints}) == len(prints)
    assert all(one.vouched for one in prints)
    assert prints == [fingerprint_of(evaluator) for evaluator in evaluators()]
