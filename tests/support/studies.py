"""Small real pipelines that count their calls, and studies around them."""

import asyncio
import inspect
from collections import Counter

from langchain_core.runnables import RunnableLambda

import tunarag as tr


class Pipeline:
    """Calls `behave(k, question, attempt)`, where `attempt` counts earlier calls for the same pair."""

    def __init__(self, behave=None):
        self.behave = behave or (lambda k, question, attempt: quality(k, question))
        self.calls = Counter()
        self.running = Counter()
        self.peak = 0
        self.peak_candidates = 0

    @property
    def total(self):
        return self.calls.total()

    def fingerprint(self):
        return "counting pipeline"

    def adapter(self, **options):
        async def answer(inputs, config):
            return await self.answer(config["configurable"]["k"], int(inputs["question"]))

        options.setdefault("identity", "v1")
        return tr.LangChainAdapter(RunnableLambda(answer), **options)

    async def answer(self, k, question):
        attempt = self.calls[k, question]
        self.calls[k, question] += 1
        self.running[k] += 1
        self.peak = max(self.peak, self.running.total())
        self.peak_candidates = max(self.peak_candidates, len(+self.running))
        try:
            result = self.behave(k, question, attempt)
            return await result if inspect.isawaitable(result) else result
        finally:
            self.running[k] -= 1


class Listed:
    """A strategy as a V0.3 program would write one."""

    def __init__(self, *values):
        self.values = values
        self.suggested = 0
        self.observed = []

    async def suggest(self):
        self.suggested += 1
        return tr.Candidate({"k": self.values[min(self.suggested, len(self.values)) - 1]})

    async def observe(self, candidate, metrics, usage):
        self.observed.append((candidate.parameters["k"], metrics, usage))


class Recorder:
    def __init__(self):
        self.events = []

    async def on_event(self, event):
        self.events.append(event)

    @property
    def types(self):
        return [event.type for event in self.events]


def quality(k, question):
    return (k * 37 % 101) / 101 + (question * 7 + k) % 5 / 100


def questions(count):
    return tr.EvaluationDataset.from_records([{"id": f"q{n}", "query": str(n)} for n in range(count)])


def space(size=1000):
    return tr.SearchSpace({"k": tr.IntegerRange(1, size)})


def settings(**overrides):
    return tr.Settings.resolve(overrides=overrides, environ={})


async def as_given(output, example):
    return output


async def no_wait(seconds):
    await asyncio.sleep(0)


def optimizer(pipeline, *stops, **options):
    adapter = pipeline.adapter() if isinstance(pipeline, Pipeline) else pipeline
    defaults = {
        "strategy": tr.RandomSearch(space(), seed=1),
        "evaluators": [tr.MetricEvaluator("quality", as_given)],
        "objective": tr.Objective((tr.ObjectiveTerm("quality"),)),
        "stop_conditions": stops or None,
        "sleeper": no_wait,
    }
    return tr.Optimizer(adapter=adapter, **{**defaults, **options})


def run(pipeline, examples, *stops, **options):
    with optimizer(pipeline, *stops, **options) as study:
        return study.optimize(questions(examples), study_name="test")


def outcome(result):
    """What two runs of one study must agree on."""
    trials = [(t.sequence, t.candidate, t.status, t.metrics, t.objective) for t in result.trials]
    return trials, result.best_candidate, result.stop_reason
