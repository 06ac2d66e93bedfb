"""A search that asks a language model, or any other provider, what to try next."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Protocol

from tunarag.checks import require_integer
from tunarag.contracts import SearchExhausted
from tunarag.domain import Candidate, MetricValue, Secret, UsageRecord
from tunarag.errors import SearchSpaceError
from tunarag.evaluation.objective import OBJECTIVE_METRIC
from tunarag.redaction import is_sensitive, redact, secrets_in
from tunarag.search.parameters import Categorical
from tunarag.search.space import SearchSpace
from tunarag.search.sweeps import shuffled
from tunarag.threads import call, in_thread

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SearchObservation:
    """A candidate that was tried. It has no metrics if it failed."""

    candidate: Candidate
    metrics: tuple[MetricValue, ...]
    score: float | None = None
    """The objective, larger is better."""


@dataclass(frozen=True, slots=True)
class LLMSuggestionRequest:
    """All that a provider is told. It holds no credentials, questions or answers."""

    search_space: Mapping[str, Mapping[str, Any]]
    observations: tuple[SearchObservation, ...]
    suggestion_number: int
    attempt_number: int
    pending: tuple[Candidate, ...] = ()
    """Candidates that are running, and must not be proposed again."""
    constraints: tuple[str, ...] = ()
    rejections: tuple[str, ...] = ()
    """What was wrong with each earlier attempt at this suggestion."""


class LLMSearchProvider(Protocol):
    async def suggest(self, request: LLMSuggestionRequest) -> Mapping[str, Any]: ...


class _Repeated(ValueError):
    pass


class LLMSearch:
    """A proposal that is invalid, repeated or lost to an error uses up one attempt.

    After the last attempt it takes a random untried candidate, unless `fallback` is off.
    """

    wants_objective = True

    def __init__(
        self,
        space: SearchSpace,
        provider: LLMSearchProvider,
        *,
        max_suggestion_attempts: int = 3,
        fallback_seed: int = 0,
        fallback: bool = True,
    ) -> None:
        require_integer("max_suggestion_attempts", max_suggestion_attempts, at_least=1)
        self.space = space
        self._provider = provider
        self._attempts = max_suggestion_attempts
        self._fallback_seed = fallback_seed
        self._fallback = fallback
        self.begin(0)

    def begin(self, seed: int) -> None:
        self._suggestions = 0
        self._pending: dict[Hashable, Candidate] = {}
        self._observations: dict[Hashable, SearchObservation] = {}

    async def suggest(self) -> Candidate:
        size = await in_thread(self.space.size)
        if size is not None and len(self._pending) + len(self._observations) >= size:
            raise SearchExhausted
        number = self._suggestions
        self._suggestions += 1
        errors: list[Exception] = []
        rejections: list[str] = []
        for attempt in range(self._attempts):
            request = self._request(number, attempt, rejections)
            try:
                proposal = await call(self._provider.suggest, request)
            except Exception as error:
                errors.append(error)
                rejections.append(f"no usable reply: {type(error).__name__}")
                continue
            try:
                return self._reserve(self.space.validate(self._unmasked(proposal)))
            except ValueError as error:
                errors.append(error)
                rejections.append(str(error))
        return await self._give_up(number, errors)

    async def observe(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None:
        self._settle(candidate, metrics)

    async def replay(
        self, candidate: Candidate, metrics: Sequence[MetricValue], usage: Sequence[UsageRecord]
    ) -> None:
        self._suggestions += 1
        self._settle(candidate, metrics)

    def discard(self, candidate: Candidate) -> None:
        self._settle(candidate, ())

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import fingerprint_of

        return {
            "space": self.space.fingerprint(),
            "provider": fingerprint_of(self._provider, state=False).digest,
            "max_suggestion_attempts": self._attempts,
            "fallback_seed": self._fallback_seed,
            "fallback": self._fallback,
        }

    def _settle(self, candidate: Candidate, metrics: Sequence[MetricValue]) -> None:
        key = self.space.key(candidate)
        self._pending.pop(key, None)
        self._observations[key] = SearchObservation(
            _redacted(candidate),
            tuple(metric for metric in metrics if metric.name != OBJECTIVE_METRIC),
            next((metric.value for metric in metrics if metric.name == OBJECTIVE_METRIC), None),
        )

    def _is_new(self, candidate: Candidate) -> bool:
        key = self.space.key(candidate)
        return key not in self._pending and key not in self._observations

    def _reserve(self, candidate: Candidate) -> Candidate:
        if not self._is_new(candidate):
            raise _Repeated("that candidate was already tried or is pending")
        self._pending[self.space.key(candidate)] = _redacted(candidate)
        return candidate

    async def _give_up(self, number: int, errors: list[Exception]) -> Candidate:
        causes = ["duplicate" if isinstance(error, _Repeated) else type(error).__name__ for error in errors]
        if not self._fallback:
            if set(causes) == {"duplicate"}:
                raise SearchExhausted
            raise SearchSpaceError(
                f"LLM search exhausted invalid suggestion attempts ({', '.join(causes)})",
                stage="strategy.suggest",
                details={"causes": causes, "attempts": self._attempts},
            )
        log.warning("LLMSearch got no usable suggestion (%s), so it picks at random", ", ".join(causes))
        untried = filter(self._is_new, shuffled(self.space, Random(f"{self._fallback_seed}:{number}")))
        while (candidate := await in_thread(next, untried, None)) is not None:
            if self._is_new(candidate):  # another suggestion may have taken it meanwhile
                return self._reserve(candidate)
        raise SearchExhausted

    def _request(self, number: int, attempt: int, rejections: list[str]) -> LLMSuggestionRequest:
        described = self.space.describe()
        for name, parameter in self.space.parameters.items():
            if isinstance(parameter, Categorical):
                described[name]["values"] = tuple(self._masked(name, value) for value in parameter.levels())
        rules = (constraint.render(self._masked) for constraint in self.space.constraints)
        return LLMSuggestionRequest(
            search_space=described,
            observations=tuple(self._observations.values()),
            suggestion_number=number,
            attempt_number=attempt,
            pending=tuple(self._pending.values()),
            constraints=tuple(filter(None, rules)),
            rejections=tuple(rejections),
        )

    def _masked(self, name: str, value: Any) -> Any:
        """A choice that holds a credential goes by a label, so that the provider can still pick it."""
        if not (is_sensitive(name) or isinstance(value, Secret) or secrets_in(value)):
            return value
        parameter = self.space.parameters[name]
        return f"secret-{parameter.index(value)}" if isinstance(parameter, Categorical) else Secret(value)

    def _unmasked(self, proposal: Any) -> Any:
        if not isinstance(proposal, Mapping):
            return proposal
        values = dict(proposal)
        for name, parameter in self.space.parameters.items():
            if isinstance(parameter, Categorical) and isinstance(values.get(name), str):
                shown = ((self._masked(name, level), level) for level in parameter.levels())
                labels = {label: level for label, level in shown if label is not level}
                values[name] = labels.get(values[name], values[name])
        return values


def _redacted(candidate: Candidate) -> Candidate:
    return replace(candidate, parameters=redact(candidate.parameters))
