import asyncio
import statistics
from types import SimpleNamespace

import optuna
import pytest

from tests.support.spaces import CONSTRAINED_POINTS, Even, constrained_space, drain, point, scored
from tunarag import (
    Categorical,
    FloatRange,
    GridSearch,
    IntegerRange,
    LLMSearch,
    OptunaSearch,
    RandomSearch,
    SearchSpace,
    SearchSpaceError,
    Secret,
)
from tunarag.candidates import candidate_key
from tunarag.contracts import SearchExhausted


class Stubborn:
    async def suggest(self, request):
        return {"low": 5, "high": 1, "style": "b"}


STRATEGIES = {
    "random": lambda space: RandomSearch(space, seed=1),
    "unseeded": RandomSearch,
    "grid": GridSearch,
    "llm": lambda space: LLMSearch(space, Stubborn()),
    "tpe": lambda space: OptunaSearch(space, seed=1),
    "brute force": lambda space: OptunaSearch(space, sampler=optuna.samplers.BruteForceSampler(seed=1)),
}
every_strategy = pytest.mark.parametrize("build", STRATEGIES.values(), ids=STRATEGIES)
pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")


@every_strategy
async def test_each_allowed_candidate_comes_once_across_a_resume(build):
    before = await drain(build(constrained_space()), limit=7)
    resumed = build(constrained_space())
    for position, candidate in enumerate(before):
        await resumed.replay(candidate, scored(0.5) if position < 5 else [], [])
    assert sorted(map(point, before + await drain(resumed))) == CONSTRAINED_POINTS
    with pytest.raises(SearchExhausted):
        await resumed.suggest()


@every_strategy
async def test_pending_candidates_are_not_repeated(build):
    strategy = build(constrained_space())
    pending = await asyncio.gather(*(strategy.suggest() for _ in CONSTRAINED_POINTS))
    assert sorted(map(point, pending)) == CONSTRAINED_POINTS


@every_strategy
async def test_a_choice_whose_state_changes_as_it_is_used_is_still_one_choice(build):
    models = [SimpleNamespace(name=name, calls=0) for name in "ab"]

    def use(parameters):
        parameters["model"].calls += 1
        return 0.5

    await drain(build(SearchSpace({"model": Categorical(models)})), limit=5, score=use)
    assert [model.calls for model in models] == [1, 1]


@every_strategy
async def test_a_new_study_forgets_the_last(build):
    strategy = build(SearchSpace({"login": Categorical((Secret("one"), Secret("two")))}))
    for _ in range(2):
        strategy.begin(0)
        assert sorted(c.parameters["login"].value for c in await drain(strategy)) == ["one", "two"]


@pytest.mark.parametrize(
    "parameters",
    [
        {"a": IntegerRange(1, 20), "b": FloatRange(0.1, 1, step=0.1)},
        {"a": IntegerRange(1, 200, log=True)},
        {"a": Even(38), "b": IntegerRange(1, 10)},
    ],
)
async def test_random_search_runs_out_a_space_of_200_in_one_order_however_it_is_resumed(parameters):
    whole = await drain(RandomSearch(SearchSpace(parameters), seed=3))
    assert len(whole) == len(set(map(point, whole))) == 200
    resumed = RandomSearch(SearchSpace(parameters), seed=3)
    for candidate in whole[:100]:
        await resumed.replay(candidate, [], [])
    assert await drain(resumed) == whole[100:]


async def test_a_seed_draws_what_it_drew_in_version_0_3():
    space = SearchSpace({"z": IntegerRange(1, 10), "f": FloatRange(0, 1), "c": Categorical(("a", "b", "c"))})
    assert point(await RandomSearch(space, seed=1).suggest()) == (3, 0.5692038748222122, "a")
    assert point(await LLMSearch(space, Stubborn(), fallback_seed=5).suggest()) == (
        1,
        0.5519785586205025,
        "b",
    )


@pytest.mark.parametrize("kind", [RandomSearch, OptunaSearch])
async def test_the_study_seed_counts_only_without_a_seed_of_its_own(kind):
    async def first(own, study):
        strategy = kind(SearchSpace({"x": FloatRange(0, 1)}), seed=own)
        strategy.begin(study)
        return await strategy.suggest()

    assert await first(None, 1) == await first(None, 1) != await first(None, 2)
    assert await first(0, 1) == await first(0, 2)


async def test_grid_search_goes_in_order_and_needs_a_grid():
    space = SearchSpace({"a": Categorical(("y", "x")), "b": IntegerRange(1, 2)})
    assert list(map(point, await drain(GridSearch(space)))) == [("y", 1), ("y", 2), ("x", 1), ("x", 2)]
    with pytest.raises(SearchSpaceError, match=r"heat.*step"):
        GridSearch(SearchSpace({"heat": FloatRange(0, 1)}))


async def test_optuna_gives_and_replays_every_kind_of_parameter():
    space = SearchSpace(
        {
            "plain": IntegerRange(1, 10, step=4),
            "log": IntegerRange(1, 1000, log=True),
            "both": IntegerRange(100, 2000, log=True, step=100),
            "rate": FloatRange(1e-5, 1, log=True),
            "heat": FloatRange(0, 1, step=0.3),
            "fixed": FloatRange(2, 2),
            "choice": Categorical((None, (1, 2), {"a": 1})),
            "own": Even(10),
        }
    )
    resumed = OptunaSearch(space, seed=0)
    for candidate in await drain(OptunaSearch(space, seed=0), limit=12):
        await resumed.replay(candidate, scored(0.5), [])
        for drawn in (candidate, await resumed.suggest()):
            assert candidate_key(space.validate(drawn.parameters)) == candidate_key(drawn)
        resumed.discard(drawn)


@pytest.mark.parametrize("resume", [False, True])
async def test_optuna_learns_from_scores_live_or_replayed(resume):
    def score(parameters):
        return -abs(parameters["x"] - 0.8)

    space = SearchSpace({"x": FloatRange(0, 1)})
    strategy = OptunaSearch(space, seed=0)
    history = await drain(strategy, limit=25, score=score)
    if resume:
        strategy = OptunaSearch(space, seed=0)
        for candidate in history:
            await strategy.replay(candidate, scored(score(candidate.parameters)), [])
    later = await drain(strategy, limit=25, score=score)
    assert statistics.median(score(candidate.parameters) for candidate in later) > -0.3 / 2  # -0.3 at random
