"""Tunes a Google ADK agent, offline. It reads the parameters from the session's state.

python examples/adk_quickstart.py
"""

from collections.abc import AsyncGenerator
from contextlib import closing

from google.adk.agents import BaseAgent, InvocationContext
from google.adk.events import Event
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part
from handbook import QUESTIONS, search

from tunarag import (
    Categorical,
    Contains,
    GoogleADKAdapter,
    GridSearch,
    IntegerRange,
    Objective,
    ObjectiveTerm,
    Optimizer,
    SearchSpace,
    TokenF1,
    Tunable,
)


class QuotingAgent(BaseAgent):
    """Stands in for an `LlmAgent`, whose tools would find the parameters in `tool_context.state`."""

    async def _run_async_impl(self, context: InvocationContext) -> AsyncGenerator[Event, None]:
        state = context.session.state
        passages = search(context.user_content.parts[0].text, state["top_k"], state["prefix"])
        yield Event(author=self.name, content=Content(role="model", parts=[Part(text=" ".join(passages))]))


tunable = Tunable(
    id="handbook",
    adapter=GoogleADKAdapter(InMemoryRunner(QuotingAgent(name="handbook")), free=True),
    space=SearchSpace({"top_k": IntegerRange(1, 4), "prefix": Categorical((4, 20))}),
    dataset=QUESTIONS,
    evaluators=[Contains(name="accuracy"), TokenF1()],
    objective=Objective((ObjectiveTerm("accuracy", weight=0.8), ObjectiveTerm("token_f1", weight=0.2))),
    defaults={"top_k": 1, "prefix": 20},
)

if __name__ == "__main__":
    optimizer = Optimizer(
        adapter=tunable.adapter,
        strategy=GridSearch(tunable.space),
        evaluators=tunable.evaluators,
        objective=tunable.objective,
    )
    with closing(optimizer):
        result = optimizer.optimize(QUESTIONS, study_name="handbook")
    print(result.best_candidate.parameters, "accuracy", result.best_trial.metric("accuracy").value)
