"""Reports LangChain's model calls to a meter, however deep in a pipeline they are made."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from tunarag.checks import is_number
from tunarag.metering import Meter
from tunarag.pricing import ModelCall

_UNNAMED = "unnamed model"


class _Listener(BaseCallbackHandler):
    # Otherwise LangChain sends each event through a thread, which takes longer than a small chain does.
    run_inline = True
    # So that an abandoned meter can refuse a call.
    raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._started: dict[UUID, tuple[str, str | None]] = {}

    def on_llm_start(
        self,
        serialized: dict[str, Any],
        prompts: Any,
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        metadata = metadata or {}
        model = _text(metadata.get("ls_model_name"))
        self._meter.begin_call(model)
        name = model or _text((serialized or {}).get("name")) or _UNNAMED
        self._started[run_id] = name, _text(metadata.get("ls_provider"))

    on_chat_model_start = on_llm_start  # type: ignore[assignment]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        self._meter.add_call(self._read(response, run_id))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        # A refused call is not billed, but a stream that broke reports what it had used.
        call = self._read(kwargs.get("response") or LLMResult(generations=[]), run_id)
        if call.input_tokens is not None or call.output_tokens is not None:
            self._meter.add_call(call)

    def _read(self, response: LLMResult, run_id: UUID) -> ModelCall:
        requested, provider = self._started.pop(run_id, (_UNNAMED, None))
        # With several choices, each message repeats the usage of the whole call.
        first = next((choices[0] for choices in response.generations if choices), None)
        message = getattr(first, "message", None)
        details = {**(response.llm_output or {}), **getattr(message, "response_metadata", {})}
        return _model_call(getattr(message, "usage_metadata", None), details, requested, provider)


_listener: ContextVar[_Listener | None] = ContextVar("tunarag_langchain_listener", default=None)
# Unlike a callback in the config, the hook also reaches calls that pass callbacks of their own.
register_configure_hook(_listener, inheritable=True)


def listen(meter: Meter) -> Callable[[], None]:
    """Sends this context's model calls to the meter, until the function returned is called."""
    return partial(_listener.reset, _listener.set(_Listener(meter)))


def calls_shown_in(output: Any, given: Any) -> list[ModelCall]:
    """The calls whose messages are in a pipeline's output and were not already in its input."""
    found = list(_usage_holders(output))
    earlier = {id(usage) for usage, _ in _usage_holders(given)} if found else ()
    return [
        _model_call(usage, details, _UNNAMED, None) for usage, details in found if id(usage) not in earlier
    ]


def _usage_holders(value: Any) -> Iterator[tuple[Mapping[str, Any], Mapping[str, Any]]]:
    """Each distinct `usage_metadata` under a value, with the `response_metadata` beside it."""
    waiting, seen = [value], set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | int | float) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple):
            waiting.extend(reversed(value))
            continue
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        usage = fields.get("usage_metadata")
        if isinstance(usage, Mapping):
            if id(usage) not in seen and ("input_tokens" in usage or "output_tokens" in usage):
                seen.add(id(usage))
                yield usage, _mapping(fields.get("response_metadata"))
        elif fields is value:
            waiting.extend(reversed(list(value.values())))


def _model_call(usage: Any, details: Mapping[str, Any], requested: str, provider: str | None) -> ModelCall:
    usage, raw = _mapping(usage), _mapping(details.get("token_usage"))
    model = _text(details.get("model_name")) or _text(details.get("model")) or requested
    if usage.get("total_cost") == 0:  # LangChain's cache replays the counts of the call that filled it
        return ModelCall(model, 0, 0, billed=0.0)
    cache = _mapping(usage.get("input_token_details"))
    return ModelCall(
        model=model,
        input_tokens=_amount(usage.get("input_tokens", raw.get("prompt_tokens"))),
        output_tokens=_amount(usage.get("output_tokens", raw.get("completion_tokens"))),
        cache_read_tokens=_amount(cache.get("cache_read")) or 0,
        cache_write_tokens=_amount(cache.get("cache_creation")) or 0,
        requested_model=requested,
        provider=provider or _text(details.get("model_provider")),
        billed=_amount(raw.get("cost")),
    )


def _mapping(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _amount(value: Any) -> Any:
    return value if is_number(value) and value >= 0 else None
