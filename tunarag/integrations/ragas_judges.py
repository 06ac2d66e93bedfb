"""Private copies of RAGAS metrics, whose judges are metered, never block the loop and hide no error."""

import copy
import weakref
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseLanguageModel
from ragas.embeddings.base import LangchainEmbeddingsWrapper
from ragas.llms.base import BaseRagasLLM, InstructorBaseRagasLLM, LangchainLLMWrapper
from ragas.metrics.base import Metric, MetricWithEmbeddings, MetricWithLLM, SimpleLLMMetric
from ragas.run_config import RunConfig

from tunarag.errors import EvaluationError
from tunarag.metering import current_meter
from tunarag.pricing import ModelCall
from tunarag.threads import in_thread

unanswered: ContextVar[dict[str, Exception]] = ContextVar("tunarag_unanswered_prompts")
"""The error of each prompt that got no reply. Some metrics catch it and score NaN, or half their judges."""

_requested: ContextVar[str | None] = ContextVar("tunarag_requested_model", default=None)
_metered_clients: weakref.WeakSet[Any] = weakref.WeakSet()


def prepared(metric: Any, llm: Any, embeddings: Any) -> Any:
    """A copy that is ready to score. `llm` and `embeddings` serve a metric that has none of its own."""
    metric = copy.copy(metric)
    if getattr(metric, "llm", None) is not None or isinstance(metric, MetricWithLLM | SimpleLLMMetric):
        metric.llm = _judge(_part(metric, "llm", llm))
    if isinstance(metric, MetricWithEmbeddings):
        found = _part(metric, "embeddings", embeddings)
        wrap = isinstance(found, Embeddings) and not hasattr(found, "set_run_config")
        metric.embeddings = LangchainEmbeddingsWrapper(found) if wrap else copy.copy(found)
    if isinstance(metric, Metric):
        # One try: the study retries, and backs off for all samples together.
        metric.init(RunConfig(max_retries=1))
    return metric


def _part(metric: Any, name: str, shared: Any) -> Any:
    own = getattr(metric, name, None)
    if own is None and shared is None:
        # RAGAS would send the data to OpenAI, which nobody asked for.
        raise EvaluationError(
            f"the RAGAS metric {metric.name!r} needs {name}; pass {name}= to it or to RagasEvaluator",
            stage="evaluation",
        )
    return shared if own is None else own


def _judge(llm: Any) -> Any:
    # RAGAS sets the temperature and time-out on the model itself, which the pipeline may be using too.
    judge = copy.copy(llm)
    if isinstance(judge, BaseLanguageModel):
        judge = LangchainLLMWrapper(judge)
    if isinstance(judge, LangchainLLMWrapper):
        judge.langchain_llm = copy.copy(judge.langchain_llm)
        judge.bypass_n = True  # `n` is set that way too, and concurrent scorings would overwrite it
    if isinstance(judge, BaseRagasLLM):
        vars(judge)["agenerate_text"] = _watched(judge.agenerate_text)
    elif isinstance(judge, InstructorBaseRagasLLM):
        _meter_client(getattr(judge, "client", None))
        ask = llm.agenerate if getattr(llm, "is_async", True) else partial(in_thread, llm.generate)
        vars(judge).update(agenerate=_watched(ask, getattr(llm, "model", None)), is_async=True)
    return judge


def _watched(ask: Callable[..., Awaitable[Any]], model: str | None = None) -> Callable[..., Awaitable[Any]]:
    async def watched(prompt: Any, *args: Any, **kwargs: Any) -> Any:
        if model and (meter := current_meter()):
            meter.begin_call(model)
        _requested.set(model)
        try:
            reply = await ask(prompt, *args, **kwargs)
        except Exception as error:
            unanswered.get()[str(prompt)] = error
            raise
        unanswered.get().pop(str(prompt), None)
        return reply

    return watched


def _meter_client(client: Any) -> None:
    """Instructor's hook sees every reply, also one that it rejects and asks for again."""
    if hasattr(client, "hooks") and client not in _metered_clients:
        _metered_clients.add(client)
        client.on("completion:response", _report)


def _report(response: Any) -> None:
    if (meter := current_meter()) and (requested := _requested.get()):
        meter.add_call(_model_call(response, requested))


def _model_call(response: Any, requested: str) -> ModelCall:
    """Reads the usage of an OpenAI, Anthropic or Google reply."""
    usage = getattr(response, "usage", None) or getattr(response, "usage_metadata", None)

    def count(*paths: str) -> int | None:
        return next((found for path in paths if isinstance(found := _dig(usage, path), int)), None)

    given = count("prompt_tokens", "input_tokens", "prompt_token_count")
    written = count("completion_tokens", "output_tokens", "candidates_token_count")
    cache_read = count("cache_read_input_tokens") or 0
    cache_write = count("cache_creation_input_tokens") or 0
    if given is not None and count("prompt_tokens") is None:  # Anthropic counts cached input apart
        given += cache_read + cache_write
    cached = count(
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cached_content_token_count",
    )
    model = getattr(response, "model", None) or getattr(response, "model_version", None)
    return ModelCall(
        model=model if isinstance(model, str) else requested,
        input_tokens=given,
        output_tokens=None if written is None else written + (count("thoughts_token_count") or 0),
        cache_read_tokens=cached or cache_read,
        cache_write_tokens=cache_write,
        requested_model=requested,
    )


def _dig(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value
