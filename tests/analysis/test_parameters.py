import itertools

import numpy as np
import pytest

from tests.support.stored_studies import StoredStudy


def effects(rate, trials=30, seed=0):
    rng, study = np.random.default_rng(seed), StoredStudy()
    difficulty = rng.uniform(-0.15, 0.15, 60)
    for _ in range(trials):
        chosen = {"model": str(rng.choice(["small", "large"])), "top_k": int(rng.integers(1, 5))}
        chosen |= {"overlap": rng.random(), "fixed": 1}
        study.trial(1.0 * (rng.random(60) < rate(**chosen) + difficulty), chosen)
    return {effect.name: effect for effect in study.result().parameter_effects}


def test_it_finds_the_parameters_that_matter_and_their_effect_by_level():
    found = effects(lambda model, overlap, **_: 0.2 + 0.3 * (model == "large") + 0.25 * overlap)
    assert [(name, effect.clear) for name, effect in found.items()] == [
        ("model", True),
        ("overlap", True),
        ("top_k", False),
    ]
    assert sum(effect.importance for effect in found.values()) == pytest.approx(1)
    large, small = found["model"].levels
    assert large.value == "large" and large.effect - small.effect == pytest.approx(0.3, abs=0.06)
    low, *_, high = found["overlap"].levels
    assert low.value < low.upto < high.value and low.effect < 0 < high.effect


def test_in_a_flat_space_hardly_any_effect_seems_clear():
    found = [effect for seed in range(5) for effect in effects(lambda **_: 0.5, 12, seed).values()]
    assert sum(effect.clear for effect in found) <= 1


def test_easy_examples_are_not_taken_for_a_good_parameter():
    study = StoredStudy()
    scores = [0.9] * 20 + [0.1] * 20
    for number in range(6):
        study.trial(scores[: 20 if number % 2 else 40], {"short": number % 2, "n": number // 2})
    for effect in study.result().parameter_effects:
        assert [level.effect for level in effect.levels] == pytest.approx([0] * len(effect.levels), abs=1e-4)


def inert(output, examples=10, grid=None):
    study = StoredStudy()
    for top_k, model in grid or itertools.product((1, 2, 3), "ab"):
        sample = {"output": lambda n, k=top_k, m=model: str(output(k, m, n))}
        study.trial([0.5] * examples, {"top_k": top_k, "model": model}, sample=sample)
    return [warning.split("'")[1] for warning in study.result().warnings]


def test_a_parameter_that_changes_no_output_is_named():
    assert inert(lambda k, model, n: (model, n)) == ["top_k"]


def test_parameters_are_named_when_no_two_trials_differ_in_just_one():
    assert inert(lambda k, model, n: n, grid=[(1, "a"), (2, "b"), (3, "c")]) == ["model", "top_k"]


@pytest.mark.parametrize(
    "case",
    [
        {"output": lambda k, model, n: "placeholder"},
        {"output": lambda k, model, n: (model, n), "examples": 2},
        {"output": lambda k, model, n: (model, n, (k, model, n) == (3, "b", 7))},
        {
            "output": lambda k, model, n: (model, min(k, 8), n),
            "grid": [(9, "a"), (10, "a"), (1, "b"), (2, "c")],
        },
    ],
    ids=["constant output", "few samples", "one output differs", "few of its values compared"],
)
def test_no_parameter_is_accused_without_evidence(case):
    assert inert(**case) == []


def test_a_few_identical_outputs_in_a_large_study_accuse_no_parameter():
    study = StoredStudy()
    for top_k, stemming, examples in [(1, False, 400), (1, True, 20), (2, False, 400)]:
        sample = {"output": lambda n, k=top_k: f"{k} {n}"}
        study.trial([0.5] * examples, {"top_k": top_k, "stemming": stemming}, sample=sample)
    assert study.result().warnings == ()
