import json

import pytest

from tests.service.harness import Pipeline, exact, execute_body, ids, questions, tunable
from tunarag import (
    Categorical,
    ConfigurationError,
    Convergence,
    EvaluationDataset,
    Exploration,
    FloatRange,
    IntegerRange,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    Param,
    PromotionPolicy,
    SearchSpace,
    Secret,
)

PROMPT = "Answer briefly, from the context only."


def domains(space):
    return {each["name"]: (each["type"], *each["domain"].values()) for each in space["tunables"]}


async def test_capabilities_state_the_true_limits(serve):
    api = await serve(tunable(), max_batch_size=7, max_body_bytes=5000)
    stated = await api.ok("capabilities")
    assert (stated["max_batch_size"], stated["max_payload_bytes"], stated["tunable_ids"]) == (
        7,
        5000,
        ["rag"],
    )
    assert stated["supports_evaluate"] and not stated["supports_evaluation_kwargs"]


async def test_discrete_sets_travel_as_enums_and_every_listed_value_is_accepted(serve):
    parameters = {
        "top_k": IntegerRange(1, 10),
        "heat": FloatRange(0, 1),
        "chunk": IntegerRange(100, 450, step=100),
        "share": FloatRange(0, 1, step=0.3),
        "fixed": IntegerRange(4, 4),
        "rerank.model": Categorical((None, True, 2, "small")),
        "rate": FloatRange(1e-5, 0.1, log=True),
    }
    api = await serve(tunable(space=SearchSpace(parameters)))
    published = domains(await api.ok("config-space"))
    _, rates = published.pop("rate")
    assert published == {
        "top_k": ("int", [1, 10]),
        "heat": ("float", [0, 1]),
        "chunk": ("enum", [100, 200, 300, 400]),
        "share": ("enum", [0, 0.3, 0.6, 0.9]),
        "fixed": ("enum", [4]),
        "rerank_model": ("enum", [None, True, 2, "small"]),
    }
    assert sum(rate < 1e-3 for rate in rates) == len(rates) / 2
    for turn, rate in enumerate(rates):
        config = {name: values[turn % len(values)] for name, (_, values) in published.items()}
        assert (await api.execute(["q00"], config=config | {"rate": rate}))["status"] == "completed"


async def test_prompts_and_secrets_travel_as_stable_labels(serve, tmp_path):
    def declare(pipeline, prompts):
        space = {
            "prompt": Categorical(prompts),
            "api_key": Categorical(("hunter2", "hunter3")),
            "vault": Categorical((Secret("opensesame"), {"depth": 2})),
        }
        rule = (Param("prompt") != PROMPT) | (Param("api_key") == "hunter2")
        defaults = {"prompt": PROMPT, "api_key": "hunter2", "vault": Secret("opensesame")}
        return tunable(pipeline, space=SearchSpace(space, constraints=[rule]), defaults=defaults)

    pipeline = Pipeline()
    api = await serve(declare(pipeline, (PROMPT, "terse")))
    space = await api.ok("config-space")
    assert not any(text in json.dumps(space) for text in ("briefly", "hunter", "opensesame", "depth"))
    labelled = space["defaults"]
    assert labelled["prompt"] in space["constraints"]["structural"][0]["expr"]
    reordered = await serve(declare(None, ("terse", PROMPT)))
    assert (await reordered.ok("config-space"))["defaults"] == labelled

    await api.execute(["q00"], config=labelled)
    assert (pipeline.configs[0]["prompt"], pipeline.configs[0]["api_key"]) == (PROMPT, "hunter2")
    guess = await api.refused("execute", execute_body(["q00"], config=labelled | {"api_key": "hunter2"}))
    assert guess == await api.refused("execute", execute_body(["q00"], config=labelled | {"api_key": "no"}))
    notes = json.loads(api.rows("SELECT details FROM studies")[0][0])["notes"]
    assert notes["labels"]["prompt"] == {labelled["prompt"]: PROMPT}
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("served.db*"))
    assert b"briefly" in stored and b"hunter" not in stored and b"opensesame" not in stored


async def test_objectives_and_policies_take_the_forms_that_the_sdk_reads(serve):
    terms = (
        ObjectiveTerm("recall@5", 0.8),
        ObjectiveTerm("score", 0.1),
        ObjectiveTerm("latency_ms", 0.1, "minimize"),
        ObjectiveTerm("cost", 0, "minimize"),
    )
    declared = tunable(
        space=SearchSpace({"top_k": IntegerRange(1, 10)}, constraints=[Param("top_k") <= 5]),
        evaluators=[MetricEvaluator("recall@5", exact), MetricEvaluator("score", exact)],
        objective=Objective(terms, limits={"cost": 0.02}),
        exploration=Exploration(
            strategy="grid", max_trials=9, max_parallel_trials=4, convergence=Convergence("recall@5", 3, 0.01)
        ),
        promotion_policy=PromotionPolicy(alpha=0.1, min_effect={"recall@5": 0.02}),
    )
    api = await serve(declared)
    space = await api.ok("config-space")
    assert [(each["name"], each["weight"]) for each in space["objectives"]] == [
        ("recall_at_5", 0.8),
        ("metric_score", 0.1),
        ("latency", 0.1),
    ]
    assert space["constraints"] == {
        "structural": [{"expr": "params.top_k <= 5"}],
        "derived": [{"require": "metrics.cost_per_example <= 0.02"}],
    }
    assert space["exploration"] == {
        "strategy": "grid",
        "budgets": {"max_trials": 9},
        "convergence": {"metric": "recall_at_5", "window": 3, "threshold": 0.01},
    }
    assert space["promotion_policy"]["min_effect"] == {"recall_at_5": 0.02, "metric_score": 0, "latency": 0}
    scored = await api.evaluate(await api.execute(["q00"], config={"top_k": 3}))
    assert scored["results"][0]["metrics"] == {"cost_per_example": 0.01, "recall_at_5": 1, "metric_score": 1}
    verdict, message = await api.refused("execute", execute_body(["q00"], config={"top_k": 6}))
    assert verdict == (400, "INVALID_CONFIG") and "constraint 1, on top_k" in message


async def test_what_cannot_be_served_is_refused_at_the_start(serve):
    clashing = [MetricEvaluator(name, exact) for name in ("accuracy", "rag.recall", "rag_recall")]
    with pytest.raises(ConfigurationError, match=r"'rag\.recall' and 'rag_recall'"):
        await serve(tunable(evaluators=clashing))
    with pytest.raises(ConfigurationError, match="two tunables have the id"):
        await serve(tunable(), tunable())
    with pytest.raises(ConfigurationError, match="0 examples in its optimize split"):
        await serve(tunable(dataset=questions(0)))


async def test_each_tunable_has_its_own_base_url(serve):
    other = tunable(id="other", space=SearchSpace({"depth": IntegerRange(1, 2)}), dataset=questions(3))
    api = await serve(tunable(), other)
    assert (await api.ok("config-space"))["tunable_id"] == "rag"
    assert (await api.ok("config-space", base="/tunables/other"))["tunable_id"] == "other"
    assert (await api.ok("config-space", params={"tunable_id": "other"}))["tunable_id"] == "other"
    assert len((await api.ok("benchmarks", base="/tunables/other"))["benchmarks"]) == 1
    body = execute_body(["q00"], tunable_id="default", config={"depth": 1})
    assert (await api.ok("execute", body, base="/tunables/other"))["status"] == "completed"
    assert (await api.refused("execute", body))[0] == (400, "UNKNOWN_TUNABLE")
    assert (await api.refused("execute", execute_body(["q00"]), base="/tunables/other"))[0][0] == 400
    assert (await api.refused("health", base="/tunables/nope"))[0] == (404, "UNKNOWN_TUNABLE")
    assert (await api.refused("datasets"))[0] == (404, "NOT_FOUND")


async def test_held_out_examples_are_neither_listed_nor_run(serve):
    pipeline = Pipeline()
    api = await serve(tunable(pipeline, dataset=questions(3)))
    assert (await api.ok("benchmarks"))["benchmarks"][0]["example_ids"] == ids(3)
    assert "unknown example_id" in (await api.execute(["q03"], tunable_id="default"))["outputs"][0]["error"]
    assert not pipeline.calls


async def test_a_stale_revision_is_refused(serve):
    old, new = await serve(tunable(dataset=questions(3))), await serve(tunable(dataset=questions(4)))
    revision = (await old.ok("benchmarks"))["benchmarks_revision"]
    await old.execute(["q00"], benchmarks_revision=revision)
    verdict, _ = await new.refused("execute", execute_body(["q00"], benchmarks_revision=revision))
    assert verdict == (400, "STALE_BENCHMARKS_REVISION")


async def test_an_id_that_two_benchmarks_use_differently_is_qualified(serve):
    hard = EvaluationDataset.from_records([{"id": "q00", "question": "why hard", "answer": "WHY HARD"}])
    pipeline = Pipeline()
    api = await serve(tunable(pipeline, dataset={"faq": questions(2), "hard": hard}))
    listed = [each["example_ids"] for each in (await api.ok("benchmarks"))["benchmarks"]]
    assert listed == [["faq/q00", "q01"], ["hard/q00"]]
    scored = await api.evaluate(await api.execute(["hard/q00", "faq/q00"]))
    assert pipeline.calls == ["hard", "q00"]
    assert scored["aggregate_metrics"]["accuracy"] == {"mean": 1, "std": 0, "n": 2, "min": 1, "max": 1}
    assert len(api.store.list_studies()) == 2
