"""One pipeline of each kind. As a script, prints their fingerprints before and after they have run."""

import asyncio
import json
import operator
from typing import Annotated, TypedDict

import numpy as np
from google.adk.agents import LlmAgent, SequentialAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai import types
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import PydanticOutputParser, StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field

from tunarag.fingerprints import describe_object, digest_code

calls = []


class Echo(BaseChatModel):
    prefix: str = ""
    log: list = Field(default_factory=list)
    _llm_type = "echo"
    _count: int = 0

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.log.append(messages)
        self._count += 1
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.prefix))])


class State(TypedDict):
    question: str
    notes: Annotated[list[str], operator.add]


class Scripted(BaseLlm):
    calls: int = 0

    async def generate_content_async(self, llm_request, stream=False):
        self.calls += 1
        yield LlmResponse(content=types.Content(role="model", parts=[types.Part(text="14")]))


def chain(prompt="Use {context} on {question}", document="oak", k=1, reply="a", stop="x", prefix="p"):
    store = InMemoryVectorStore.from_texts([document, "elm"], DeterministicFakeEmbedding(size=4))
    model = FakeListChatModel(responses=[reply, "b", "c"]).configurable_fields(sleep=ConfigurableField("s"))
    return (
        RunnableLambda(lambda question: calls.append(question) or question)
        | {"context": store.as_retriever(search_kwargs={"k": k}), "question": RunnablePassthrough()}
        | ChatPromptTemplate.from_messages([("system", prompt)])
        | model.bind(stop=[stop]).with_retry()
        | StrOutputParser()
        | Echo(prefix=prefix)
    )


def graph(note="a", last=END, weight=1.0):
    weights = np.full((3, 2), weight).T
    builder = StateGraph(State)
    builder.add_node("first", lambda state: calls.append(state) or {"notes": [note * len(weights)]})
    builder.add_node("second", lambda state: {})
    builder.add_edge(START, "first")
    builder.add_conditional_edges("first", lambda state: last, ["second", END])
    return builder.compile(checkpointer=InMemorySaver())


def name_length(name: str) -> int:
    return len(name)


def runner(instruction="Answer.", temperature=0.1, purpose="Looks up."):
    def look_up(query: str) -> str:
        return query

    look_up.__doc__ = purpose
    writer = LlmAgent(
        name="writer",
        model=Scripted(model="scripted"),
        instruction=instruction,
        tools=[look_up, FunctionTool(name_length)],
        generate_content_config=types.GenerateContentConfig(temperature=temperature),
    )
    return InMemoryRunner(SequentialAgent(name="team", sub_agents=[writer]), app_name="app")


def structured(hint="The answer", purpose="Looks up."):
    class Answer(BaseModel):
        text: str = Field(description=hint)

    return [PydanticOutputParser(pydantic_object=Answer), tool("find", description=purpose)(lambda query: 1)]


def digests(pipelines):
    choice = describe_object(PromptTemplate.from_template("{a} {b} {c}"))
    return [choice, *map(digest_code, [*pipelines, chain, graph, runner, structured])]


def before_and_after():
    pipelines = [chain(), graph(), runner(), structured()]
    before = digests(pipelines)
    pipelines[0].invoke("q")
    repr(pipelines[0]), pipelines[0].config_specs, pipelines[1].get_graph()
    pipelines[1].invoke({"question": "q"}, {"configurable": {"thread_id": "1"}})
    asyncio.run(pipelines[2].run_debug("q", quiet=True))
    pipelines[3][0].get_format_instructions(), pipelines[3][1].invoke("q")
    return [before, digests(pipelines)]


if __name__ == "__main__":
    print(json.dumps(before_and_after()))
