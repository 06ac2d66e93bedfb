import pytest

from tests.service.harness import CONFIG, exact, questions, tunable
from tunarag import (
    Candidate,
    Categorical,
    ConfigurationError,
    EvaluationKwarg,
    Exploration,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    PromotionPolicy,
    SearchSpace,
)
from tunarag.evaluation.evaluator import evaluate


def test_a_declaration_is_normalised():
    declared = tunable(defaults=CONFIG)
    assert declared.defaults == Candidate(CONFIG)
    assert list(declared.datasets) == ["rag"]
    assert list(tunable(dataset={"faq": questions(), "hard": questions(5)}).datasets) == ["faq", "hard"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"id": "my rag"}, "id is up to 256 letters"),
        ({"adapter": print}, "adapter must be of type LangChainAdapter"),
        ({"space": {"top_k": 1}}, "space must be of type SearchSpace"),
        ({"space": SearchSpace({"thread_id": Categorical(("a", "b"))})}, "thread_id"),
        ({"dataset": [{"question": "?"}]}, "a list is not a dataset"),
        ({"dataset": {}}, "at least one benchmark"),
        ({"evaluators": []}, "must not be empty"),
        ({"evaluators": [exact]}, "wrap a function in MetricEvaluator"),
        ({"evaluators": MetricEvaluator("accuracy", exact)}, "must be a list"),
        ({"evaluators": [MetricEvaluator("accuracy", exact)] * 2}, "two evaluators report"),
        ({"objective": Objective((ObjectiveTerm("acuracy"),))}, "'acuracy'.*they give 'accuracy'"),
        ({"defaults": {"top_k": 3}}, "style is missing"),
        ({"defaults": CONFIG | {"top_k": 11}}, "outside the search space: top_k"),
        ({"evaluation_kwargs": [EvaluationKwarg("strict", False)]}, "no scorer takes"),
        ({"promotion_policy": PromotionPolicy(min_effect={"recall": 0.1})}, "'recall'"),
        ({"exploration": {"strategy": "grid"}}, "must be of type Exploration"),
    ],
)
def test_a_misfit_is_refused_when_declared(changes, cause):
    with pytest.raises(ConfigurationError, match=cause):
        tunable(**changes)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: Exploration(max_wallclock_s=1.5),
        lambda: Exploration(max_spend_usd=0),
        lambda: PromotionPolicy(alpha=1),
        lambda: PromotionPolicy(min_effect=-1),
        lambda: EvaluationKwarg("depth", 9, bounds=(1, 5)),
        lambda: EvaluationKwarg("mode", "c", choices=("a", "b")),
    ],
)
def test_policies_and_kwargs_check_their_values(declare):
    with pytest.raises(ValueError, match="must be"):
        declare()


def test_min_effect_converts_between_the_objective_and_its_metrics():
    term = ObjectiveTerm("accuracy", weight=0.5, minimum=0, maximum=10)
    assert PromotionPolicy(min_effect={"accuracy": 2}).objective_effect(Objective((term,))) == 0.1
    assert PromotionPolicy(min_effect=0.1).metric_effect(term) == 2


async def test_scorers_get_the_declared_defaults_outside_the_service_too():
    scorer = MetricEvaluator("accuracy", lambda output, example, bonus=0: bonus)
    declared = tunable(evaluators=[scorer], evaluation_kwargs=[EvaluationKwarg("bonus", 7)])
    assert (await evaluate(declared.evaluators[0], "", None))[0].value == 7
