"""The strategies, driven by the real optimizer."""

import asyncio
import json
from contextlib import closing

import pytest
from langchain_core.runnables import RunnableLambda

import tunarag
from tests.support.models import PRICES, FakeChatModel
from tests.support.spaces import CONSTRAINED_POINTS, constrained_space, point

DATASET = tunarag.EvaluationDataset.from_records([{"id": "a", "query": "Why?"}])
pytestmark = pytest.mark.filterwarnings("ignore:Not ranked")


def run_study(strategy):
    calls = []

    async def answer(inputs, config):
        low, high, style = (config["configurable"][name] for name in ("low", "high", "style"))
        calls.append((low, high, style))
        await asyncio.sleep(0.02)
        if (low, high) == (2, 3):
            raise ValueError("this one always fails")
        return high - low + (style == "b")

    optimizer = tunarag.Optimizer(
        adapter=tunarag.LangChainAdapter(RunnableLambda(answer), prices=PRICES, free=True),
        strategy=strategy,
        evaluators=[tunarag.MetricEvaluator("quality", lambda output, example: output)],
        objective=tunarag.Objective((tunarag.ObjectiveTerm("quality"),)),
    )
    with closing(optimizer):
        result = optimizer.optimize(DATASET, study_name="all")
    assert sorted(calls) == CONSTRAINED_POINTS
    assert (result.stop_reason, point(result.best_candidate)) == ("search_exhausted", (1, 5, "b"))
    return result


@pytest.mark.parametrize("kind", ["RandomSearch", "GridSearch", "OptunaSearch"])
def test_a_study_runs_each_allowed_candidate_once(kind):
    assert len(run_study(getattr(tunarag, kind)(constrained_space())).failed_trials) == 1


def test_a_deterministic_chat_model_is_asked_once_a_trial_and_its_cost_counts():
    def first_free(prompt):
        brief = json.loads(prompt)
        known = [*brief["pending"], *(item["configuration"] for item in brief["tried"])]
        every = (candidate.parameters for candidate in constrained_space().candidates())
        return json.dumps(next(values for values in every if values not in known))

    model = FakeChatModel(reply=first_free)
    provider = tunarag.ChatModelSearchProvider(model)
    result = run_study(tunarag.LLMSearch(constrained_space(), provider, fallback=False))
    assert len(model.prompts) == len(CONSTRAINED_POINTS)
    assert result.usage.exact_cost + result.usage.estimated_cost == pytest.approx(
        0.00012 * len(model.prompts)
    )
    last = json.loads(model.prompts[-1])["tried"][0]
    assert (last["score"], last["metrics"]["quality"]) == (1, 1)
