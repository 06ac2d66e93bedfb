"""RAGAS metrics as an evaluator."""

import asyncio
import copy
import importlib.util
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tunarag.domain import MetricValue
from tunarag.errors import EvaluationError, MissingOptionalDependencyError
from tunarag.evaluation.evaluator import checked_name, metric_value
from tunarag.failures import Failure
from tunarag.serialization import canonicalize
from tunarag.threads import call, in_thread

RagasSampleMapper = Callable[[Any, Any], Mapping[str, Any]]

logger = logging.getLogger(__name__)

# A wrong key, an empty account or an unknown model fails every sample alike, so it is never passed over.
_SETUP_STATUSES = (401, 402, 403, 404, 429)


class RagasEvaluator:
    """Scores with legacy and `collections` metrics. Only what `sample_mapper` returns reaches their judges.

    A metric that fails has no score, unless `raise_exceptions` is set. A provider's outage or refusal
    always raises, so that the scoring is retried or the cause is shown.
    """

    accepted_kwargs: frozenset[str] = frozenset()

    def __init__(
        self,
        metrics: Iterable[Any],
        sample_mapper: RagasSampleMapper,
        *,
        metric_prefix: str = "ragas.",
        llm: Any = None,
        embeddings: Any = None,
        raise_exceptions: bool = False,
        identity: Any = None,
    ) -> None:
        self._metrics = tuple(metrics)
        if not self._metrics:
            raise ValueError("RAGAS evaluator requires at least one metric")
        if not callable(sample_mapper):
            raise TypeError("RAGAS sample mapper must be callable")
        if "ragas" not in sys.modules and importlib.util.find_spec("ragas") is None:
            raise MissingOptionalDependencyError("RagasEvaluator", "ragas")
        _turn_telemetry_off()
        self.metric_names = tuple(checked_name(metric_prefix + _name(metric)) for metric in self._metrics)
        if len(set(self.metric_names)) < len(self.metric_names):
            raise ValueError(f"RAGAS metrics need different names, not {self.metric_names}; set name=")
        self._mapper = sample_mapper
        self._llm, self._embeddings = llm, embeddings
        self._raise_exceptions = raise_exceptions
        self._identity = canonicalize(identity)
        self._warned: set[str] = set()
        self._ready: list[Any] | None = None

    async def evaluate(self, output: Any, example: Any) -> tuple[MetricValue, ...]:
        if self._ready is None:
            self._ready = await in_thread(self._prepare)
        try:
            fields = await call(self._mapper, output, example)
        except Exception as error:
            raise _failed("RAGAS sample mapping failed", error) from error
        if not isinstance(fields, Mapping):
            raise EvaluationError("RAGAS sample mapper must return a mapping", stage="evaluation")
        # Every metric's fields are checked before any judge is paid.
        inputs = [_inputs(metric, fields) for metric in self._ready]
        scores = await asyncio.gather(*map(self._score, self._ready, inputs), return_exceptions=True)
        for score in scores:
            if isinstance(score, BaseException):
                raise score
        return tuple(map(metric_value, self.metric_names, scores))

    def fingerprint(self) -> dict[str, Any]:
        from importlib.metadata import version

        from tunarag.fingerprints import digest_code

        return {
            "ragas": version("ragas"),
            "names": self.metric_names,
            "metrics": [digest_code(_settings(metric)) for metric in self._metrics],
            "sample_mapper": digest_code(self._mapper),
            "llm": digest_code(_settings(self._llm)),
            "embeddings": digest_code(self._embeddings),
            "raise_exceptions": self._raise_exceptions,
            "identity": self._identity,
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ready": None}  # another process prepares its own

    def _prepare(self) -> list[Any]:
        _turn_telemetry_off()
        from tunarag.integrations.ragas_judges import prepared

        return [prepared(metric, self._llm, self._embeddings) for metric in self._metrics]

    async def _score(self, metric: Any, inputs: dict[str, Any] | None) -> Any:
        from tunarag.integrations.ragas_judges import unanswered

        if inputs is None:
            return None
        errors: dict[str, Exception] = {}
        unanswered.set(errors)
        score, raised = None, []
        try:
            if _is_legacy(metric):
                score = await metric.single_turn_ascore(**inputs)
            else:
                score = (await metric.ascore(**inputs)).value
        except Exception as error:
            raised.append(error)
        for problem in (*errors.values(), *raised):
            failure = Failure.of(problem, "evaluation")
            if failure.retryable or failure.status in _SETUP_STATUSES or (raised and self._raise_exceptions):
                raise _failed(f"RAGAS evaluation failed in {metric.name!r}", problem) from problem
        if (
            raised
            and (note := str(_failed(f"RAGAS failed in {metric.name!r}", raised[0]))) not in self._warned
        ):
            self._warned.add(note)
            logger.warning("%s, so the sample has no score; raise_exceptions=True shows why", note)
        return score


def _turn_telemetry_off() -> None:
    os.environ.setdefault("RAGAS_DO_NOT_TRACK", "true")
    # RAGAS remembers what it read, and the metrics were imported before this ran.
    if analytics := sys.modules.get("ragas._analytics"):
        analytics.do_not_track.cache_clear()


def _settings(part: Any) -> Any:
    """A metric or judge without its instructor client, which is opaque and only carries the requests."""
    client: Any = getattr(part, "client", None)
    if type(client).__module__.startswith("instructor."):
        part = copy.copy(part)
        part.client = [str(getattr(client, "mode", "")), str(getattr(client.client, "base_url", ""))]
    elif getattr(part, "llm", None) is not None and (llm := _settings(part.llm)) is not part.llm:
        part = copy.copy(part)
        part.llm = llm
    return part


def _is_legacy(metric: Any) -> bool:
    return hasattr(metric, "single_turn_ascore")


def _name(metric: Any) -> str:
    if isinstance(metric, type) or not (_is_legacy(metric) or hasattr(metric, "ascore")):
        raise TypeError(
            f"expected a single-turn RAGAS metric object, such as Faithfulness(), not {metric!r:.80}"
        )
    has_mode = _is_legacy(metric) and hasattr(metric, "mode")
    return f"{metric.name}(mode={metric.mode})" if has_mode else str(metric.name)


def _inputs(metric: Any, fields: Mapping[str, Any]) -> dict[str, Any] | None:
    """The metric's arguments, or `None` if this example has no value for a field that it needs."""
    from ragas.dataset_schema import SingleTurnSample
    from ragas.metrics.base import SimpleLLMMetric

    given = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
    if _is_legacy(metric):
        needed = set(metric.required_columns.get("SINGLE_TURN", ()))
    else:
        parameters = inspect.signature(metric.ascore).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        needed = {p.name for p in named if p.default is p.empty}
        if len(named) == len(parameters):
            given = {p.name: given[p.name] for p in named if p.name in given}
    if missing := sorted(needed - given.keys()):
        problem = f"the RAGAS metric {metric.name!r} needs {missing}, which the sample mapper does not return"
        raise EvaluationError(problem, stage="evaluation")
    if any(given[name] is None for name in needed):
        return None
    if not _is_legacy(metric):
        return given | {"llm": vars(metric)["llm"]} if isinstance(metric, SimpleLLMMetric) else given
    try:
        return {"sample": SingleTurnSample.model_validate(given)}
    except ValueError as error:
        raise _failed("the sample mapper's fields do not fit RAGAS's SingleTurnSample", error) from error


def _failed(what: str, error: Exception) -> EvaluationError:
    """The message holds no content. The cause travels as `__cause__`, for the stored traceback."""
    failure = Failure.of(error, "evaluation")
    status = f", HTTP {failure.status}" if failure.status else ""
    return EvaluationError(
        f"{what} ({failure.kind}{status})",
        stage="evaluation",
        retryable=failure.retryable,
        details={"cause": failure.kind},
    )
