"""The pipeline as `tunarag serve` takes it."""

from pipeline import EXAMPLES, accuracy, chain

import tunarag as tr

bench = tr.Tunable(
    id="bench",
    adapter=tr.LangChainAdapter(chain, free=True),
    space=tr.SearchSpace({"k": tr.IntegerRange(1, 1000)}),
    dataset=tr.EvaluationDataset.from_records([{"id": f"q{n}", "query": f"q{n}"} for n in range(EXAMPLES)]),
    evaluators=[tr.MetricEvaluator("accuracy", accuracy)],
    objective=tr.Objective((tr.ObjectiveTerm("accuracy"),)),
)
