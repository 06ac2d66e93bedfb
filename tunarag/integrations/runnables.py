"""The adapters for LangChain runnables and LangGraph graphs."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from tunarag.datasets.example import EvaluationExample
from tunarag.domain import Candidate, UsageRecord
from tunarag.errors import AdapterError, ConfigurationError
from tunarag.integrations.adapter import Adapter, Stopwatch, content_key
from tunarag.metering import Meter, langchain_usage
from tunarag.pricing import Price
from tunarag.threads import owns_running_loop

RunnableFactory: TypeAlias = Callable[[Candidate], Any]
RunnableInputMapper: TypeAlias = Callable[[Any, Candidate], Any]
RunnableConfigMapper: TypeAlias = Callable[[Candidate], Mapping[str, Any] | None]
RunnableOutputMapper: TypeAlias = Callable[[Any], Any]
RunnableUsageMapper: TypeAlias = Callable[[Any], Iterable[UsageRecord] | UsageRecord]

_CHECKPOINT_KEYS = frozenset({"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"})


@dataclass
class _Pipeline:
    runnable: Any
    checkpointer: Any

    @cached_property
    def on_our_threads(self) -> Any:
        from tunarag.integrations.langchain_threads import on_our_threads

        return on_our_threads(self.runnable)


class LangChainAdapter(Adapter):
    """Tunes a `Runnable`, or the one that `factory` builds for each candidate.

    The input is `{input_key: example.query}`, and the candidate's parameters are `config["configurable"]`.
    """

    framework = "langchain"
    _pipeline_noun = "runnable"
    _calls_noun = "message"
    _extra = "langchain"
    _pipeline_class = "langchain_core.runnables.base.Runnable"

    def __init__(
        self,
        runnable: Any = None,
        *,
        factory: RunnableFactory | None = None,
        input_key: str = "question",
        input_mapper: RunnableInputMapper | None = None,
        config_mapper: RunnableConfigMapper | None = None,
        output_mapper: RunnableOutputMapper | None = None,
        usage_mapper: RunnableUsageMapper | None = None,
        capture_message_usage: bool = True,
        identity: Any = None,
        prices: Mapping[str, Price] | None = None,
        free: bool = False,
    ) -> None:
        if not isinstance(input_key, str) or not input_key.strip():
            raise ValueError("input_key must not be empty")
        self._input_key = input_key
        self._capture_usage = capture_message_usage
        mappers: dict[str, Callable[..., Any] | None] = {
            "input_mapper": input_mapper,
            "config_mapper": config_mapper,
            "output_mapper": output_mapper,
            "usage_mapper": usage_mapper,
        }
        super().__init__(runnable, factory, mappers, identity=identity, prices=prices, free=free)

    def fingerprint(self) -> dict[str, Any]:
        options = {"input_key": self._input_key, "capture_message_usage": self._capture_usage}
        return {**super().fingerprint(), **options}

    def input_identity(self, example: Any) -> Any:
        if isinstance(example, EvaluationExample) and "input_mapper" not in self._mappers:
            return {"query": example.query}
        return content_key(example)

    def check_parameters(self, names: Iterable[str]) -> list[str]:
        if "config_mapper" in self._mappers:
            return []
        parameters = list(names)
        _refuse_reserved(parameters)
        if self._pipeline is None or "input_mapper" in self._mappers:
            return []
        # Graphs and plain functions declare no fields, and then there is nothing to compare with.
        declared = sorted({spec.id for spec in self._pipeline.config_specs})
        return [
            f"parameter '{name}' may tune nothing: the configurable fields are {', '.join(declared)}"
            for name in parameters
            if declared and name not in declared
        ]

    def _prepare(self, pipeline: Any) -> _Pipeline:
        checkpointer = getattr(pipeline, "checkpointer", None)
        return _Pipeline(pipeline, checkpointer if hasattr(checkpointer, "adelete_thread") else None)

    async def _call(self, pipeline: _Pipeline, candidate: Candidate, example: Any, meter: Meter) -> Any:
        given, config = self._input(example, candidate), self._config(candidate)
        runnable = pipeline.runnable if owns_running_loop() else pipeline.on_our_threads
        meter.counts_calls = self._capture_usage
        if pipeline.checkpointer is not None:
            # A thread of its own, or this attempt would see the state that the last one left.
            thread_id = f"tunarag-{uuid.uuid4().hex}"
            config["configurable"] = {**config.get("configurable", {}), "thread_id": thread_id}
        try:
            with Stopwatch(meter, f"{self.framework}.runnable"):
                output = await runnable.ainvoke(given, config=config)
            if self._capture_usage and not meter.saw_tokens and "usage_mapper" not in self._mappers:
                for call in langchain_usage().calls_shown_in(output, given):
                    meter.add_call(call)
            if await _paused(pipeline, output, config):
                raise AdapterError("the graph paused at an interrupt instead of answering", stage="adapter")
            return output
        finally:
            if pipeline.checkpointer is not None:
                with suppress(Exception):  # a thread left behind must not cost an answer that was paid for
                    await pipeline.checkpointer.adelete_thread(thread_id)

    def _input(self, example: Any, candidate: Candidate) -> Any:
        if input_mapper := self._mappers.get("input_mapper"):
            return input_mapper(example, candidate)
        return {self._input_key: example.query} if isinstance(example, EvaluationExample) else example

    def _config(self, candidate: Candidate) -> dict[str, Any]:
        config_mapper = self._mappers.get("config_mapper")
        if config_mapper is None:
            return {"configurable": dict(candidate.parameters)}
        config = config_mapper(candidate)
        if config is not None and not isinstance(config, Mapping):
            raise TypeError("config_mapper must return a mapping or None")
        return dict(config or {})


class LangGraphAdapter(LangChainAdapter):
    """Tunes a compiled graph. With a checkpointer, each attempt gets a new thread, deleted afterwards."""

    framework = "langgraph"
    _pipeline_noun = "graph"
    _extra = "langgraph"
    _pipeline_class = "langgraph.graph.state.CompiledStateGraph"

    def __init__(
        self,
        graph: Any = None,
        *,
        factory: RunnableFactory | None = None,
        input_key: str = "question",
        input_mapper: RunnableInputMapper | None = None,
        config_mapper: RunnableConfigMapper | None = None,
        output_mapper: RunnableOutputMapper | None = None,
        usage_mapper: RunnableUsageMapper | None = None,
        capture_message_usage: bool = True,
        identity: Any = None,
        prices: Mapping[str, Price] | None = None,
        free: bool = False,
    ) -> None:
        super().__init__(
            graph,
            factory=factory,
            input_key=input_key,
            input_mapper=input_mapper,
            config_mapper=config_mapper,
            output_mapper=output_mapper,
            usage_mapper=usage_mapper,
            capture_message_usage=capture_message_usage,
            identity=identity,
            prices=prices,
            free=free,
        )


def _refuse_reserved(names: list[str]) -> None:
    if reserved := sorted(_CHECKPOINT_KEYS.intersection(names)):
        raise ConfigurationError(
            f"LangGraph reserves the name '{reserved[0]}' for checkpoints; rename that parameter",
            stage="adapter",
        )


async def _paused(pipeline: _Pipeline, output: Any, config: dict[str, Any]) -> bool:
    if isinstance(output, dict) and output.get("__interrupt__"):
        return True
    graph = pipeline.runnable
    # A breakpoint that was set at compile time leaves no mark in the output.
    if pipeline.checkpointer is None or not (graph.interrupt_before_nodes or graph.interrupt_after_nodes):
        return False
    return bool((await graph.aget_state(config)).next)
