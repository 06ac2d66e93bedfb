"""Moves a runnable's blocking steps to our threads, for event loops that are not ours.

LangChain sends sync code to the loop's default executor, which has a handful of threads: samples would queue
there until they time out. We may not replace the executor of a user's loop, and async steps must stay on that
loop, where their connections live. So we run a shallow copy in which only the sync steps differ.
"""

import copy
import inspect
import sys
from functools import partial, wraps
from typing import Any

from langchain_core.language_models import LLM, BaseChatModel, BaseLLM, SimpleChatModel
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.base import (
    RunnableBindingBase,
    RunnableEachBase,
    RunnableParallel,
    RunnableSequence,
)
from langchain_core.runnables.branch import RunnableBranch
from langchain_core.runnables.config import call_func_with_variable_args, run_in_executor
from langchain_core.runnables.configurable import RunnableConfigurableAlternatives, RunnableConfigurableFields
from langchain_core.runnables.fallbacks import RunnableWithFallbacks
from langchain_core.runnables.passthrough import RunnableAssign
from langchain_core.runnables.router import RouterRunnable
from langchain_core.vectorstores import VectorStore, VectorStoreRetriever

from tunarag.threads import in_thread

_CHILD_FIELDS: dict[type, tuple[str, ...]] = {
    RunnableSequence: ("first", "middle", "last"),
    RunnableParallel: ("steps__",),
    RunnableBindingBase: ("bound",),
    RunnableEachBase: ("bound",),
    RunnableAssign: ("mapper",),
    RunnableBranch: ("branches", "default"),
    RunnableWithFallbacks: ("runnable", "fallbacks"),
    RunnableConfigurableAlternatives: ("default", "alternatives"),
    RouterRunnable: ("runnables",),
}


class _Threaded(Runnable[Any, Any]):
    def __init__(self, step: Runnable[Any, Any]) -> None:
        self.step = step
        self.name = step.get_name()

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self.step.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await in_thread(self.step.invoke, input, config, **kwargs)


def on_our_threads(step: Any) -> Any:
    """An equivalent of a runnable, or of a collection of them. The original is not changed."""
    if isinstance(step, list | tuple):
        return type(step)(map(on_our_threads, step))
    if isinstance(step, dict):
        return {name: on_our_threads(child) for name, child in step.items()}
    if not isinstance(step, Runnable):
        return step
    if type(step) is RunnableLambda and not hasattr(step, "afunc"):
        if inspect.isgeneratorfunction(step.func):
            return _Threaded(step)
        return _with_afunc(step, partial(_call_lambda, step.func))
    if _is_sync_node(step):
        function = vars(step)["func"]
        return _with_afunc(step, wraps(function)(partial(in_thread, function)))
    if _is_sync_only(step):
        return _Threaded(step)
    return _with_children_on_our_threads(step)


def _with_children_on_our_threads(step: Any) -> Any:
    graphs = sys.modules.get("langgraph.graph.state")
    if graphs and type(step) is graphs.CompiledStateGraph:
        nodes = {name: node.copy({"bound": on_our_threads(node.bound)}) for name, node in step.nodes.items()}
        return step.copy({"nodes": nodes})
    for container, fields in _CHILD_FIELDS.items():
        if isinstance(step, container):
            children = {name: on_our_threads(getattr(step, name)) for name in fields}
            return step.model_copy(update=children)  # type: ignore[attr-defined]
    return step


def _with_afunc(step: Any, afunc: Any) -> Any:
    twin = copy.copy(step)
    twin.afunc = afunc
    return twin


async def _call_lambda(
    function: Any, value: Any, run_manager: Any, config: RunnableConfig, **kwargs: Any
) -> Any:
    manager = run_manager.get_sync()
    return await in_thread(lambda: call_func_with_variable_args(function, value, config, manager, **kwargs))


def _is_sync_node(step: Any) -> bool:
    """Whether this is LangGraph's wrapper of a plain function."""
    afunc = getattr(step, "afunc", None)
    return isinstance(afunc, partial) and afunc.func is run_in_executor


def _is_sync_only(step: Any) -> bool:
    """Whether the step's async form is only LangChain's default, which calls the sync form on a thread."""
    if isinstance(step, RunnableConfigurableFields):
        return _is_sync_only(step.default)
    if isinstance(step, BaseChatModel):
        return _inherits(step, "_agenerate", BaseChatModel, SimpleChatModel) and _inherits(
            step, "_astream", BaseChatModel
        )
    if isinstance(step, LLM):
        return _inherits(step, "_acall", LLM) and _inherits(step, "_agenerate", LLM)
    if isinstance(step, BaseLLM):
        return _inherits(step, "_agenerate", BaseLLM)
    if type(step) is VectorStoreRetriever:
        return _inherits(step.vectorstore, "asimilarity_search", VectorStore)
    if isinstance(step, BaseRetriever):
        return _inherits(step, "_aget_relevant_documents", BaseRetriever)
    return _inherits(step, "ainvoke", Runnable)


def _inherits(value: Any, method: str, *bases: type) -> bool:
    # By name, because BaseRetriever gives each subclass its own copy of the default.
    owner = getattr(getattr(type(value), method), "__qualname__", "").partition(".")[0]
    return any(owner == base.__name__ for base in bases)
