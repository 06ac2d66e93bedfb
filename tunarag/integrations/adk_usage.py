"""Reports the model calls of a Google ADK runner to the current meter."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# ADK imports these in its first run, which would stall the loop and count as that sample's latency.
import google.adk.auth.auth_preprocessor
import google.adk.models.google_llm  # noqa: F401
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow  # noqa: F401

from tunarag.metering import Meter
from tunarag.pricing import ModelCall

PLUGIN_NAME = "tunarag_meter"


class Listener:
    """The calls of one sample."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        self._models: dict[str, str | None] = {}
        self._counts: set[tuple[int | None, int | None]] = set()

    def on_request(self, agent: str, model: str | None) -> None:
        self.meter.begin_call(model)
        self._models[agent] = model

    def on_response(self, agent: str, response: Any) -> None:
        # A stream repeats its usage in the final response, and a refused call is not billed.
        if response.partial or (response.error_code and response.usage_metadata is None):
            return
        call = _model_call(response, self._models.get(agent), agent)
        self._counts.add((call.input_tokens, call.output_tokens))
        self.meter.add_call(call)

    def on_event(self, event: Any) -> None:
        """A custom agent that calls a model by itself shows the usage only in its events."""
        if event.usage_metadata is None or event.partial or event.author in self._models:
            return
        call = _model_call(event, None, event.author)
        if (call.input_tokens, call.output_tokens) not in self._counts:
            self.meter.add_call(call)


_listener: ContextVar[Listener | None] = ContextVar("tunarag_adk_listener", default=None)


class _MeterPlugin(BasePlugin):
    """Sees the calls inside an `AgentTool`, which the runner's events leave out. Idle outside a sample."""

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        if listener := _listener.get():
            listener.on_request(callback_context.agent_name, llm_request.model)

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if listener := _listener.get():
            listener.on_response(callback_context.agent_name, llm_response)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if (listener := _listener.get()) and isinstance(tool, AgentTool) and not tool.include_plugins:
            # Its calls cannot be seen, so the total is unknown rather than too low.
            listener.meter.add_call(ModelCall(f"{tool.name} (an AgentTool with include_plugins=False)"))


def install(runner: Any) -> None:
    manager = runner.plugin_manager
    if manager.get_plugin(PLUGIN_NAME) is None:
        # First, since a plugin that replaces a response hides it from those after it.
        manager.plugins.insert(0, _MeterPlugin(PLUGIN_NAME))
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("google_adk"):
            logging.getLogger(name).addFilter(_without_exception_text)


def _without_exception_text(record: logging.LogRecord) -> bool:
    """ADK logs each exception, whose text can hold a question or a key. We store it with the sample."""
    if _listener.get():
        record.exc_info = None
        if isinstance(record.args, tuple):
            record.args = tuple(
                type(arg).__name__ if isinstance(arg, BaseException) else arg for arg in record.args
            )
    return True


@contextmanager
def listen(meter: Meter) -> Iterator[Listener]:
    listener = Listener(meter)
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)


def _model_call(response: Any, requested: str | None, agent: str) -> ModelCall:
    model, usage = response.model_version or requested or agent, response.usage_metadata
    if usage is None or usage.prompt_token_count is None:
        return ModelCall(model, requested_model=requested)
    # Gemini leaves out a count that is zero.
    return ModelCall(
        model=model,
        input_tokens=usage.prompt_token_count + (usage.tool_use_prompt_token_count or 0),
        output_tokens=_output_tokens(usage),
        cache_read_tokens=usage.cached_content_token_count or 0,
        requested_model=requested,
    )


def _output_tokens(usage: Any) -> int:
    answer: int = usage.candidates_token_count or 0
    # Through LiteLLM, the answer's count already holds the thoughts; the total gives that away.
    if usage.total_token_count == usage.prompt_token_count + answer:
        return answer
    return answer + int(usage.thoughts_token_count or 0)
