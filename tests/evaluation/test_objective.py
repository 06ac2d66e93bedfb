import math

import numpy as np
import pytest

from tunarag import MetricValue, Objective, ObjectiveResult, ObjectiveTerm, ValueStatus
from tunarag.evaluation.objective import usage_metrics


@pytest.mark.parametrize(
    ("term", "scores"),
    [
        (ObjectiveTerm("m", 2), [-2, 6, 60]),
        (ObjectiveTerm("m", 2, "minimize"), [2, -6, -60]),
        (ObjectiveTerm("m", 2, minimum=0, maximum=10), [0, 0.6, 2]),
        (ObjectiveTerm("m", 2, "minimize", 0, 10), [2, 1.4, 0]),
    ],
)
def test_terms_on_floats_and_arrays(term, scores):
    values = [-1.0, 3.0, 30.0, math.nan]
    wanted = pytest.approx([*scores, math.nan], nan_ok=True)
    assert [term.contribution(value) for value in values] == wanted
    assert term.contribution(np.array(values)).tolist() == wanted


def test_weights_are_not_rescaled_and_an_estimate_shows():
    objective = Objective([ObjectiveTerm("a", 3), ObjectiveTerm("b", 2)], limits={"cost": 1})
    metrics = [MetricValue("a", 1), MetricValue("b", 0.5, ValueStatus.ESTIMATED), MetricValue("other", None)]
    assert objective.evaluate(metrics) == ObjectiveResult(4.0, ValueStatus.ESTIMATED)


@pytest.mark.parametrize(
    "metrics",
    [
        [],
        [MetricValue("a", None)],
        [MetricValue("a", math.nan)],
        [MetricValue("a", 1, ValueStatus.UNAVAILABLE)],
    ],
)
def test_unknown_is_never_zero(metrics):
    assert Objective((ObjectiveTerm("a"),)).evaluate(metrics) == ObjectiveResult(
        None, ValueStatus.UNAVAILABLE
    )


def test_usage_as_metrics():
    assert usage_metrics(0.0, 0.3, 10, 2) == {"cost": 0.0, "latency_ms": 300, "tokens": 12}
    assert set(usage_metrics(None, None, 10, None).values()) == {None}


@pytest.mark.parametrize(
    "build",
    [
        lambda: ObjectiveTerm(" "),
        lambda: ObjectiveTerm("a", -1),
        lambda: ObjectiveTerm("a", math.inf),
        lambda: ObjectiveTerm("a", direction="lower"),
        lambda: ObjectiveTerm("a", minimum=0),
        lambda: ObjectiveTerm("a", minimum=1, maximum=1),
        lambda: Objective(()),
        lambda: Objective((ObjectiveTerm("a", 0),)),
        lambda: Objective((ObjectiveTerm("a"),), limits={"cost": math.nan}),
    ],
)
def test_bad_declarations(build):
    with pytest.raises(ValueError):
        build()
