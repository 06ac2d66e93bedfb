import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tunarag as tr
from tests.support.stored_studies import FAILED, UNSCORED, StoredStudy
from tunarag.analysis.loading import load_result
from tunarag.analysis.ranking import pareto_front
from tunarag.storage.studies import ensure_trial

NAN = math.nan


def test_missing_scores_do_not_win():
    study = StoredStudy()
    study.trial([0.9, NAN, NAN, NAN])
    study.trial([0.7] * 4)
    lucky, steady = (result := study.result()).trials
    assert result.ranked_trials == (steady,) == (result.best_trial,)
    assert (lucky.metric("quality").value, lucky.metric("quality").coverage) == (0.9, 0.25)
    assert (lucky.misses, lucky.unranked_reason) == (3, "missed 3 of 4 examples")


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (tr.ObjectiveTerm("quality"), (9 * 0.8 + 0.3) / 10),
        (tr.ObjectiveTerm("quality", minimum=0, maximum=1), 9 * 0.8 / 10),
        (tr.ObjectiveTerm("quality", direction="minimize"), -(9 * 0.8 + 0.9) / 10),
        (tr.ObjectiveTerm("quality", 1, "minimize", 0, 2), 1 - (9 * 0.8 + 2) / 20),
    ],
)
@pytest.mark.parametrize("miss", [FAILED, NAN])
def test_a_miss_counts_as_the_worst_bound_or_else_the_worst_value(term, expected, miss):
    study = StoredStudy(term)
    study.trial([0.8] * 9 + [miss])
    study.trial([0.3] + [0.9] * 9)
    trial = study.result().trials[0]
    assert trial.score.mean == pytest.approx(expected)
    assert trial.rank and trial.metric("quality").value == pytest.approx(0.8)


def test_a_quick_failure_does_not_improve_latency():
    study = StoredStudy(tr.ObjectiveTerm("latency_ms", direction="minimize"))
    hasty = study.trial([1] * 9, sample={"latency_seconds": 0.19})
    study.add(hasty, [(9, FAILED)], latency_seconds=0.001)
    study.trial([1] * 10, sample={"latency_seconds": 0.185})
    assert study.order() == [1, 0]


def test_an_example_that_nobody_scores_is_set_aside_and_named():
    study = StoredStudy()
    study.trial([0.5, FAILED, 0.5])
    study.trial([0.6, NAN, 0.6])
    result = study.result()
    assert result.set_aside == ("q1",) and "q1" in result.warnings[0]
    assert [(t.sequence, t.examples, t.misses) for t in result.ranked_trials] == [(1, 2, 0), (0, 2, 0)]


def test_the_allowed_share_of_misses_is_a_setting():
    for rate, order in ((0.1, [1]), (0.2, [0, 1])):
        study = StoredStudy(max_miss_rate=rate)
        study.trial([1.0] * 8 + [FAILED] * 2)
        study.trial([0.5] * 10)
        assert study.order() == order


def test_a_sample_that_waits_for_its_score_is_no_miss():
    study = StoredStudy()
    study.trial([0.5, 0.5, UNSCORED, UNSCORED])
    trial = study.result().best_trial
    assert (trial.examples, trial.misses, trial.metric("quality").coverage) == (2, 0, 1)


def test_repeats_are_averaged_and_an_edited_example_is_another():
    study = StoredStudy()
    trial = study.trial([1.0, 0.0])
    study.add(trial, [(0, 1.0), (0, 1.0), (0, 0.0)])
    assert (study.result().best_trial.examples, study.result().best_trial.score.mean) == (2, 0.375)
    study.add(trial, [(1, 0.75)], question="edited")
    assert (study.result().best_trial.examples, study.result().best_trial.score.mean) == (3, 0.5)


def test_held_out_samples_and_unsearched_trials_never_rank():
    study = StoredStudy()
    study.add(study.trial([0.4] * 5), [(n, 1.0) for n in range(5, 50)], held_out=True)
    study.trial([0.5] * 5)
    study.trial([1.0] * 5, {"n": "defaults"}, searched=False)
    assert study.order() == [1, 0] and len(study.result().trials) == 2
    study.store.database.write(lambda c: ensure_trial(c, study.id, tr.Candidate({"n": "defaults"})))
    assert study.order() == [2, 1, 0]


def test_ties_go_to_the_earlier_trial_whatever_the_order_of_the_sum():
    study = StoredStudy()
    for scores in itertools.permutations([0.1, 0.2, 0.3, 1e-17]):
        study.trial(scores)
    assert study.order() == list(range(24))


def test_the_result_does_not_depend_on_the_order_in_which_samples_finished():
    rng = random.Random(1)
    samples = [
        (t, n, FAILED if rng.random() < 0.03 else rng.random()) for t in range(4) for n in range(15)
    ] * 2
    samples += [(t, n, rng.random()) for t in range(4) for n in range(15)]

    def figures():
        rng.shuffle(samples)
        study = StoredStudy()
        trials = [study.trial() for _ in range(4)]
        for trial, trial_id in enumerate(trials):
            study.add(trial_id, [(n, score) for t, n, score in samples if t == trial])
        result = study.result()
        ranks = [(trial.rank, trial.score, trial.intervals) for trial in result.trials]
        return ranks, result.lead, result.wrong_examples, result.parameter_effects

    assert figures() == figures()


@pytest.mark.parametrize(
    ("short", "order"),
    [
        ([1] * 3, [0, 1]),
        (dict.fromkeys(range(0, 60, 2), 1), [0, 1]),  # a perfect mean, on the questions that both get right
        (dict.fromkeys(range(100, 130), 1), [0, 1]),  # nothing shared
        ([1] * 30, [1, 0]),
    ],
)
def test_a_trial_cut_short_must_be_better_beyond_noise_on_shared_examples(short, order):
    study = StoredStudy()
    study.trial([1, 0] * 30)
    study.trial(short)
    assert study.order() == order


def test_a_short_trial_climbs_only_past_those_that_it_clearly_beats():
    study = StoredStudy()
    for scores in ([0] * 60, [1] * 54 + [0] * 6, [0, 0, 0, 1] * 15, [1] * 30):
        study.trial(scores)
    assert study.order() == [1, 3, 2, 0]


def test_a_sample_strategy_ranks_by_its_estimates():
    study = StoredStudy()
    study.trial([1] * 8, estimate=0.6, estimate_error=0.1)
    study.trial([1, 1, 1, 0] * 20, estimate=0.74, estimate_error=0.05)
    study.trial([1] * 2)
    best = study.result().best_trial
    assert study.order() == [1, 0]
    assert (best.score.low, best.score.mean, best.examples) == (pytest.approx(0.642, abs=1e-3), 0.74, 80)


def test_a_few_lucky_examples_do_not_prove_a_limit():
    study = StoredStudy(limits={"length": 5})
    for lengths, estimate in [((1, 9, 2, 7), 0.9), ((1, 2, 1, 2), 0.8), ((1, 9, 2, 7) * 10, 0.7)]:
        study.trial([{"quality": 1, "length": length} for length in lengths], estimate=estimate)
    result = study.result()
    assert [trial.sequence for trial in result.ranked_trials] == [1, 2]
    assert "too few examples" in result.trials[0].unranked_reason


def test_limits_decide_who_may_win_and_the_front_shows_the_trade():
    study = StoredStudy(limits={"cost": 0.002, "latency_ms": 800})
    for quality, cost, seconds in (
        (0.9, 0.004, 0.5),
        (0.8, 0.001, 0.9),
        (0.95, None, 0.5),
        (0.7, 0.002, 0.8),
        (0.6, 0.002, 0.8),
    ):
        study.trial([quality] * 3, sample={"cost": cost, "latency_seconds": seconds})
    result = study.result()
    assert study.order() == [3, 4]
    assert [trial.unranked_reason for trial in result.trials[:3]] == [
        "cost is 0.004, over the limit of 0.002",
        "latency_ms is 900, over the limit of 800",
        "cost is unknown, and it has a limit",
    ]
    assert [trial.sequence for trial in result.pareto_front] == [0, 1, 2, 3]


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), unique=True, max_size=25))
def test_the_front_is_exactly_the_points_that_none_dominates(points):
    def dominates(a, b):
        return a != b and a[0] >= b[0] and a[1] <= b[1] and a[2] <= b[2]

    expected = {n for n, point in enumerate(points) if not any(dominates(other, point) for other in points)}
    assert pareto_front(dict(enumerate(points))) == expected


def test_bounds_clamp_the_mean_as_the_objective_does():
    study = StoredStudy(tr.ObjectiveTerm("quality", minimum=0, maximum=10))
    study.trial([0, 18])
    study.trial([8, 8])
    best = study.result().best_trial
    assert (best.sequence, best.score.mean, best.objective.score) == (0, 0.9, 0.9)


def test_the_winners_wrong_examples_come_worst_first():
    study = StoredStudy()
    study.trial([1, 0.3, 0, FAILED, 0.5, FAILED] + [1] * 10)
    study.trial([0.1] * 5 + [FAILED] + [0.1] * 10)
    assert study.result().wrong_examples == ("q3", "q2", "q1")


@pytest.mark.parametrize(
    ("term", "limits", "scores", "why"),
    [
        ("qualty", None, [1, 1], "no evaluator gave the objective's metric 'qualty', only quality"),
        ("quality", None, [NAN, NAN], "'quality' was unavailable on every sample"),
        ("cost", None, [1, 1], "needs 'cost', which is unknown"),
        ("quality", None, [FAILED] * 2, "adapter failed: ValueError (2 of the samples)"),
        ("quality", {"quality": 0.5}, [1, 1], "trial 0: quality is 1, over the limit of 0.5"),
    ],
)
def test_it_says_why_there_is_no_winner(term, limits, scores, why):
    study = StoredStudy(tr.ObjectiveTerm(term), limits=limits)
    study.trial(scores)
    result = study.result()
    assert result.best_candidate is None and why in result.warnings[0]


def test_scores_near_the_largest_float_still_rank():
    study = StoredStudy()
    study.trial([1e308, 1.5e308, -1e308])
    study.trial([1e308, 1.5e308, 1e308])
    assert study.order() == [1, 0] and study.result().to_json()


def test_a_study_written_through_the_stores_methods_ranks_by_its_stored_objective():
    store = tr.SQLiteStore()
    study = store.create_study("by hand", {})
    store.transition_study(study.id, tr.StudyStatus.RUNNING)
    for sequence, score in enumerate((0.2, 0.9)):
        trial = store.create_trial(study.id, sequence, tr.Candidate({"k": sequence}))
        store.transition_trial(trial.id, tr.TrialStatus.RUNNING)
        metrics = [tr.MetricValue("tunarag.objective", score)]
        store.commit_trial_result(trial.id, status=tr.TrialStatus.SUCCEEDED, metrics=metrics)
    assert load_result(store.database, study.id).best_candidate == tr.Candidate({"k": 1})
