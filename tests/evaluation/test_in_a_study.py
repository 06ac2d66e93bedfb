import io

import pytest
from langchain_core.runnables import RunnableLambda

from tests.support.models import PRICES, FakeChatModel
from tunarag import (
    EvaluationDataset,
    InMemoryDataset,
    IntegerRange,
    LangChainAdapter,
    MetricEvaluator,
    Objective,
    ObjectiveTerm,
    Optimizer,
    RandomSearch,
    Recall,
    RetryPolicy,
    RubricJudge,
    SearchSpace,
)


def study(adapter, evaluators, dataset):
    optimizer = Optimizer(
        adapter=adapter,
        strategy=RandomSearch(SearchSpace({"k": IntegerRange(1, 2)}), seed=1),
        evaluators=evaluators,
        objective=Objective([ObjectiveTerm(evaluator.name) for evaluator in evaluators]),
        retry_policy=RetryPolicy(base_delay_seconds=0),
    )
    try:
        return optimizer.optimize(dataset, study_name="metrics")
    finally:
        optimizer.close()


def test_an_unreadable_grade_repeats_the_scoring_and_no_pipeline_call():
    calls, replies = [], iter(["hmm"])

    def pipeline(inputs, config):
        calls.append(inputs)
        return {"answer": "a", "document_ids": ["z", "p"][: config["configurable"]["k"]]}

    model = FakeChatModel(reply=lambda prompt: next(replies, '{"score": 3}'))
    dataset = EvaluationDataset.from_records({"question": text, "doc_id": "p"} for text in "abc")
    adapter = LangChainAdapter(RunnableLambda(pipeline), prices=PRICES)
    result = study(adapter, [Recall(), RubricJudge(model, "Is it right?")], dataset)
    assert (result.best_candidate.parameters, result.best_trial.objective.score) == ({"k": 2}, 1.5)
    assert (len(calls), len(model.prompts)) == (6, 7)
    assert result.usage.input_tokens == 7 * 40


@pytest.mark.filterwarnings("ignore:The parameter")
def test_opaque_examples_never_get_each_others_outputs():
    dataset = InMemoryDataset([io.StringIO(str(number)) for number in range(20)], "v1")
    own = MetricEvaluator("own", lambda output, example: float(output == example.getvalue()))
    result = study(LangChainAdapter(RunnableLambda(lambda stream: stream.getvalue())), [own], dataset)
    assert [trial.objective.score for trial in result.trials] == [1, 1]
