"""AdaptiveSearch under a simulation of the optimizer's loop."""

import random
from collections import Counter

import numpy as np
import pytest

import tunarag as tr
from benchmarks.search_simulator import scoring, simulate, winner
from benchmarks.search_synthetic import PROBLEMS, RANDOM_SUBSETS, adaptive, random_regret
from tunarag.contracts import SampleOutcome, SampleStrategy, SearchContext

LINE = tr.SearchSpace({"k": tr.IntegerRange(0, 9)})
PLANE = tr.SearchSpace({"k": tr.IntegerRange(0, 9), "x": tr.FloatRange(0, 1)})


def run(space, pipeline, examples=200, slots=32, seed=0, **context):
    search, context = tr.AdaptiveSearch(space), SearchContext(examples, slots, seed, **context)
    search.start(context)
    outcomes = list(simulate(search, context, pipeline))
    assert len(set(map(pair, outcomes))) == len(outcomes)
    return search, outcomes


def pair(outcome):
    return repr(outcome.candidate.parameters), outcome.example


def rising(parameters, example):
    return parameters["k"] / 10 + random.Random(f"{parameters}{example}").gauss(0, 0.1)


def samples_by_k(outcomes):
    return Counter(outcome.candidate.parameters["k"] for outcome in outcomes)


def means_by_k(search):
    return {each.candidate.parameters["k"]: each.mean for each in search.estimates()}


@pytest.mark.parametrize("name", ["20 parameters, 3 matter", "0/1 scores, mixed parameters"])
def test_it_beats_random_search_at_its_best_subset_size(name):
    problem = PROBLEMS[name]
    ours = [problem.best - problem.truth(winner(adaptive(problem, 1000, s)).parameters) for s in range(3)]
    theirs = min(np.mean([random_regret(problem, 1000, n, s) for s in range(10)]) for n in RANDOM_SUBSETS)
    assert np.mean(ours) < theirs


def test_luck_on_a_flat_space_is_not_taken_for_quality():
    rng = random.Random(0)
    search, outcomes = run(PLANE, scoring(lambda *_: float(rng.random() < 0.5)), max_samples=800)
    assert len(outcomes) == 800
    assert all(abs(each.mean - 0.5) < 0.12 for each in search.estimates())


def test_a_sorted_dataset_does_not_bias_the_estimate():
    search, _ = run(LINE, scoring(lambda p, e: p["k"] / 20 + e / 100_000), examples=100_000, max_samples=600)
    best = max(search.estimates(), key=lambda each: each.mean)
    assert best.candidate.parameters == {"k": 9}
    assert abs(best.mean - 0.95) < 4 * best.error < 0.1


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, -1e12)])
def test_the_units_of_the_score_do_not_matter(scale, shift):
    search, _ = run(LINE, scoring(lambda p, e: shift + scale * rising(p, e)), max_samples=400)
    assert winner(search).parameters == {"k": 9}


@pytest.mark.parametrize(
    ("size", "examples", "slots"), [(1, 1, 1), (1, 30, 32), (3, 1, 4), (7, 21, 32), (150, 2, 64)]
)
def test_a_small_problem_is_run_in_full_and_then_ends(size, examples, slots):
    def jagged(parameters, example):
        return (parameters["k"] + 1) * 37 % 151 + example

    space = tr.SearchSpace({"k": tr.IntegerRange(0, size - 1)})
    search, outcomes = run(space, scoring(jagged), examples, slots)
    assert len(outcomes) == size * examples
    assert jagged(winner(search).parameters, 0) == max(jagged({"k": k}, 0) for k in range(size))


def test_equal_scores_give_equal_estimates():
    search, _ = run(PLANE, scoring(lambda *_: 1.0), max_samples=300)
    assert {round(each.mean, 9) for each in search.estimates()} == {1.0}


def test_trials_beyond_the_models_capacity_keep_their_estimates():
    search, outcomes = run(PLANE, scoring(rising), examples=2, slots=200, max_samples=1200)
    estimates = search.estimates()
    assert len(estimates) == len({pair(outcome)[0] for outcome in outcomes}) >= 600
    assert all(abs(each.mean - each.candidate.parameters["k"] / 10) < 0.25 for each in estimates)


def test_it_plans_enough_to_fill_the_slots_before_any_outcome():
    search = tr.AdaptiveSearch(PLANE)
    search.start(SearchContext(200, 256, 0, max_trials=10))
    planned = [(repr(a.candidate), e) for _ in range(60) for a in search.plan(0) for e in a.examples]
    assert len(set(planned)) == len(planned) >= 512
    assert search.estimates() == []


@pytest.mark.parametrize("limit", [1, 2, 8])
def test_max_trials_holds_and_a_settled_contest_ends(limit):
    _, outcomes = run(LINE, scoring(rising), examples=600, max_trials=limit)
    assert len({pair(outcome)[0] for outcome in outcomes}) == limit
    assert len(outcomes) < limit * 600 / 2


def test_constraints_are_never_broken():
    space = tr.SearchSpace(
        {"k": tr.IntegerRange(0, 900), "x": tr.FloatRange(0, 1)}, constraints=[lambda p: p["k"] < 30 * p["x"]]
    )
    _, outcomes = run(space, scoring(rising), max_samples=400)
    assert len(outcomes) == 400
    assert all(space.validate(outcome.candidate.parameters) for outcome in outcomes)


def test_every_kind_of_parameter_gets_values_that_it_accepts():
    class Drawn:
        def __init__(self, draw, accepts):
            self.sample, self.accepts = draw, accepts

    space = tr.SearchSpace(
        {
            "k": Drawn(lambda rng: 2 * rng.randrange(5), lambda value: value in range(0, 10, 2)),
            "words": Drawn(lambda rng: rng.sample("abcdefg", 3), lambda value: len(value) == 3),
            "rate": tr.FloatRange(1e-5, 1, log=True),
            "stepped": tr.FloatRange(0, 1, step=0.3),
            "huge": tr.IntegerRange(1, 10**30, log=True),
            "fixed": tr.FloatRange(2, 2),
            "choice": tr.Categorical((None, True, 1, {"a": 1}, tr.Secret("s"), len)),
        }
    )
    search, outcomes = run(space, scoring(rising), max_samples=500)
    assert all(space.validate(outcome.candidate.parameters) for outcome in outcomes)
    assert winner(search).parameters["k"] == 8


def test_the_defaults_run_first_even_off_the_grid():
    defaults = tr.Candidate({"k": 3, "x": 0.123456789})
    search = tr.AdaptiveSearch(PLANE)
    search.start(SearchContext(50, 32, 0, defaults=defaults))
    assert search.plan(0)[0].candidate == defaults


def test_a_candidate_that_keeps_missing_is_dropped():
    search, outcomes = run(LINE, scoring(lambda p, e: None if p["k"] == 9 else rising(p, e)), max_samples=800)
    assert samples_by_k(outcomes)[9] <= 24
    assert 9 not in means_by_k(search)
    assert winner(search).parameters == {"k": 8}


def test_missing_the_hard_examples_does_not_help():
    def score(parameters, example):
        hard = example % 3 == 0
        return None if hard and parameters["k"] == 4 else 0.2 if hard else 0.8 + parameters["k"] / 100

    search, _ = run(LINE, scoring(score), max_samples=600)
    means = means_by_k(search)
    assert means[4] < means[9] == max(means.values())


def test_examples_that_all_miss_change_nothing():
    search, outcomes = run(LINE, scoring(rising), examples=400, max_samples=300)
    before = means_by_k(search)
    unused = set(range(400)) - {outcome.example for outcome in outcomes}
    search.record([SampleOutcome(winner(search), example, None) for example in unused])
    assert unused and means_by_k(search) == before


def test_it_keeps_planning_while_nothing_has_a_score():
    search, outcomes = run(PLANE, scoring(lambda *_: None), max_samples=200)
    assert (len(outcomes), search.estimates()) == (200, [])


def test_samples_go_to_the_best_candidates_within_a_limit():
    def pipeline(candidate, example):
        latency = 100.0 * candidate.parameters["k"] + example % 7
        return SampleOutcome(
            candidate, example, rising(candidate.parameters, example), limited=(latency, None)
        )

    _, outcomes = run(PLANE, pipeline, max_samples=800, limits=(550.0, 1.0))
    assert samples_by_k(outcomes[400:]).most_common(1)[0][0] == 5


def test_a_cost_budget_goes_further_on_cheap_candidates():
    def pipeline(candidate, example):
        score = random.Random(f"{candidate}{example}").random()
        return SampleOutcome(candidate, example, score, cost=0.02 if candidate.parameters["k"] > 4 else 0.001)

    def dear_share(**budget):
        outcomes = run(PLANE, pipeline, **budget)[1][100:]
        return np.mean([outcome.cost > 0.01 for outcome in outcomes])

    assert dear_share(max_cost=3.0) < dear_share(max_samples=600) / 2


def test_dear_builds_leave_half_of_the_budget_for_samples():
    built = set()

    def pipeline(candidate, example):
        build = 0.0 if repr(candidate) in built else 0.5
        built.add(repr(candidate))
        return SampleOutcome(
            candidate, example, rising(candidate.parameters, example), 0.01, build_cost=build
        )

    search, _ = run(PLANE, pipeline, examples=1000, max_cost=20.0)
    assert 6 < len(built) <= 26
    assert winner(search).parameters["k"] == 9


def test_a_resume_repeats_nothing_and_knows_as_much():
    first, outcomes = run(PLANE, scoring(rising), max_samples=500)
    stored = random.Random(0).sample(outcomes, 490)
    search, context = tr.AdaptiveSearch(PLANE), SearchContext(200, 32, 0, max_samples=200)
    search.start(context)
    search.record([SampleOutcome(tr.Candidate(o.candidate.parameters), o.example, o.score) for o in stored])
    assert winner(search).parameters["k"] == winner(first).parameters["k"] == 9
    later = list(simulate(search, context, scoring(rising)))
    assert len(set(map(pair, stored + later))) == 690
    assert samples_by_k(later)[9] > 100


def test_a_seed_repeats_a_study_and_start_forgets_the_last():
    search = tr.AdaptiveSearch(PLANE, seed=-5)

    def study(seed):
        search.start(SearchContext(50, 32, seed, 200))
        return list(simulate(search, SearchContext(50, 32, 0, 200), scoring(rising)))

    assert isinstance(search, SampleStrategy)
    assert study(1) == study(2)
    assert search.fingerprint() != tr.AdaptiveSearch(PLANE, seed=5).fingerprint()
    assert search.fingerprint() != tr.AdaptiveSearch(LINE, seed=-5).fingerprint()


@pytest.mark.parametrize(
    ("space", "seed", "fault"), [({"k": [1]}, 0, "space must be"), (LINE, 1.5, "seed must be")]
)
def test_bad_arguments_are_named(space, seed, fault):
    with pytest.raises(TypeError, match=fault):
        tr.AdaptiveSearch(space, seed=seed)
