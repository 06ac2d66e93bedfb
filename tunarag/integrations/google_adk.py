"""The adapter for Google ADK runners."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from tunarag.domain import Candidate, UsageRecord
from tunarag.errors import AdapterError, ConfigurationError
from tunarag.failures import is_transient_status
from tunarag.integrations.adapter import Adapter, Stopwatch, content_key
from tunarag.metering import Meter
from tunarag.pricing import Price
from tunarag.threads import POOL

_STATUS_OF_CODE = {"RESOURCE_EXHAUSTED": 429, "INTERNAL": 500, "UNAVAILABLE": 503, "DEADLINE_EXCEEDED": 504}
_RESERVED_PREFIXES = {"app:": "is shared by all samples", "temp:": "is dropped when a session is created"}


class GoogleADKAdapter(Adapter):
    """Tunes a `Runner`, or the one that `factory` builds for each candidate.

    Each attempt gets a new user and session, with the candidate's parameters as its state. The output is
    `{"answer": text}` from the last final event; `output_mapper` and `usage_mapper` get that event.
    """

    framework = "google_adk"
    _pipeline_noun = "runner"
    _calls_noun = "model"
    _extra = "google-adk"
    _pipeline_class = "google.adk.runners.Runner"

    def __init__(
        self,
        runner: Any = None,
        *,
        factory: Callable[[Candidate], Any] | None = None,
        state_mapper: Callable[[Candidate], Mapping[str, Any]] | None = None,
        output_mapper: Callable[[Any], Any] | None = None,
        identity: Any = None,
        usage_mapper: Callable[[Any], Iterable[UsageRecord] | UsageRecord] | None = None,
        prices: Mapping[str, Price] | None = None,
        free: bool = False,
    ) -> None:
        mappers = {"state_mapper": state_mapper, "output_mapper": output_mapper, "usage_mapper": usage_mapper}
        super().__init__(runner, factory, mappers, identity=identity, prices=prices, free=free)

    def input_identity(self, example: Any) -> Any:
        query = _query(example)
        return content_key(example) if query is None else {"query": query}

    def check_parameters(self, names: Iterable[str]) -> list[str]:
        for name in () if "state_mapper" in self._mappers else names:
            for prefix, reason in _RESERVED_PREFIXES.items():
                if name.startswith(prefix):
                    raise ConfigurationError(
                        f"rename the parameter '{name}': in ADK, state under '{prefix}' {reason}",
                        stage="adapter",
                    )
        return []

    def _behaviour(self) -> Any:
        from tunarag.integrations.adk_usage import PLUGIN_NAME

        if self._pipeline is None:
            return None
        # Not the whole runner: its services fill up as it runs.
        plugins = [plugin for plugin in self._pipeline.plugin_manager.plugins if plugin.name != PLUGIN_NAME]
        return {"agent": self._pipeline.agent, "plugins": plugins}

    def _prepare(self, pipeline: Any) -> Any:
        from tunarag.integrations.adk_usage import install

        install(pipeline)
        return pipeline

    async def _call(self, pipeline: Any, candidate: Candidate, example: Any, meter: Meter) -> Any:
        query = _query(example)
        if query is None:
            raise TypeError("a Google ADK example must be a nonempty string, or have one as its query")
        state_mapper = self._mappers.get("state_mapper")
        state = state_mapper(candidate) if state_mapper else candidate.parameters
        if not isinstance(state, Mapping):
            raise TypeError("state_mapper must return a mapping")
        # A user of its own too, because "user:" state and memories outlive a session.
        owner = {"app_name": pipeline.app_name, "user_id": f"tunarag-{uuid.uuid4().hex}"}
        session = await pipeline.session_service.create_session(**owner, state=dict(state))
        try:
            return await _final_event(pipeline, session, query, meter)
        finally:
            with suppress(Exception):  # a session left behind must not cost an answer that was paid for
                await pipeline.session_service.delete_session(**owner, session_id=session.id)

    def _default_output(self, result: Any) -> Any:
        parts = [part for part in _parts(result) if not part.thought]
        if texts := [part.text for part in parts if part.text is not None]:
            return {"answer": "".join(texts)}
        # A workflow's last node, or a tool that skips summarization, answers with a value.
        values = [
            result.output,
            *(part.function_response.response for part in parts if part.function_response),
        ]
        value = next((value for value in values if value is not None), None)
        if value is None:
            raise AdapterError("the agent's final response holds no answer", stage="adapter")
        return value if isinstance(value, Mapping) and "answer" in value else {"answer": value}


async def _final_event(runner: Any, session: Any, query: str, meter: Meter) -> Any:
    from google.adk.utils._sync_runner import use_executor_for_sync_callables
    from google.genai.types import Content, Part

    from tunarag.integrations.adk_usage import listen

    message = Content(role="user", parts=[Part(text=query)])
    final = None
    failed: dict[tuple[str, str], Any] = {}
    # By default a sync tool blocks the event loop; in ADK's own pool, a hung one keeps the process alive.
    with (
        listen(meter) as listener,
        use_executor_for_sync_callables(POOL),
        Stopwatch(meter, "google_adk.runner"),
    ):
        events = runner.run_async(user_id=session.user_id, session_id=session.id, new_message=message)
        # Read to the end, even past an error event: the exception behind it is raised only then.
        async with aclosing(events):
            async for event in events:
                listener.on_event(event)
                source = event.author, event.node_info.path
                if event.error_code or event.error_message:
                    failed[source] = event
                elif event.is_final_response() and (_parts(event) or event.output is not None):
                    final = event
                    failed.pop(source, None)  # a retry of the node went well
    if failed:
        event = next(iter(failed.values()))
        # The text can hold content, so it goes into the stored traceback and not into our message.
        raise _event_error(str(event.error_code)) from RuntimeError(event.error_message)
    if final is None:
        raise AdapterError("the agent gave no final response", stage="adapter")
    return final


def _event_error(code: str) -> AdapterError:
    status = int(code) if code.isdecimal() else _STATUS_OF_CODE.get(code)
    return AdapterError(
        f"the agent ended with an error event ({code})",
        stage="adapter",
        retryable=status is not None and is_transient_status(status),
        details={"status": status},
    )


def _parts(event: Any) -> list[Any]:
    return (event.content and event.content.parts) or []


def _query(example: Any) -> str | None:
    if isinstance(example, Mapping):
        example = example.get("query")
    query = getattr(example, "query", example)
    return query if isinstance(query, str) and query.strip() else None
