"""The parts that a study is made of, and the digests that say whether they have changed."""

import asyncio
import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunarag.config import Settings
from tunarag.contracts import Cache, Evaluator, EventCallback, SampleStrategy, SearchStrategy
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate
from tunarag.errors import ConfigurationError
from tunarag.evaluation.evaluator import metric_names
from tunarag.evaluation.objective import Objective
from tunarag.execution.executor import Executor
from tunarag.execution.retries import Sleeper
from tunarag.execution.reuse import reuse_from
from tunarag.execution.runner import Runner
from tunarag.execution.scorer import Scorer
from tunarag.fingerprints import Fingerprint, fingerprint_of
from tunarag.integrations.adapter import Adapter
from tunarag.retry import RetryPolicy
from tunarag.serialization import content_hash
from tunarag.stopping import StopCondition
from tunarag.storage.store import SQLiteStore


@dataclass(frozen=True, slots=True)
class Setup:
    adapter: Adapter
    strategy: SearchStrategy | SampleStrategy
    evaluators: tuple[Evaluator, ...]
    objective: Objective
    settings: Settings
    stop_conditions: tuple[StopCondition, ...]
    retry_policy: RetryPolicy
    callbacks: tuple[EventCallback, ...]
    cache: Cache | SQLiteStore | None
    executor: Executor | None
    defaults: Candidate | None
    notes: Mapping[str, Any]
    duplicate_limit: int
    clock: Callable[[], float]
    sleeper: Sleeper = asyncio.sleep

    @property
    def slots(self) -> int:
        return self.settings.concurrency * self.settings.sample_concurrency

    def check_parts(self) -> None:
        """A wrong part would otherwise show only after calls were paid for, or never."""
        plans = "plan" if isinstance(self.strategy, SampleStrategy) else "suggest"
        _require("strategy", [self.strategy], plans, "AdaptiveSearch(space)")
        _require("objective", [self.objective], "score", 'Objective((ObjectiveTerm("accuracy"),))')
        _require("each evaluator", self.evaluators, "evaluate", 'MetricEvaluator("accuracy", function)')
        _require("each stop condition", self.stop_conditions, "should_stop", "MaxSamples(1000)")
        _require("each callback", self.callbacks, "on_event", "MLflowCallback(store)")
        if not (self.cache is None or isinstance(self.cache, SQLiteStore)):
            _require("cache", [self.cache], "get", "SQLiteCache(path)")

    def check_metrics(self) -> None:
        """Refuses, before any call, an objective that the evaluators are known not to serve."""
        declared = [metric_names(evaluator) for evaluator in self.evaluators]
        if None not in declared:
            given = [name for names in declared for name in names or ()]
            if problem := self.objective.unserved_by(given):
                raise ConfigurationError(problem, stage="objective")


@dataclass(frozen=True, slots=True)
class Identity:
    adapter: Fingerprint
    evaluators: tuple[Fingerprint, ...]
    parts: Mapping[str, str]

    @property
    def digest(self) -> str:
        return content_hash(list(self.parts.items()), namespace="tunarag:study")

    def changed_from(self, stored: Mapping[str, str]) -> list[str]:
        """The names of the parts that differ, as narrow as they are known."""
        names = [name for name in {**self.parts, **stored} if self.parts.get(name) != stored.get(name)]
        return [name for name in names if not any(other.startswith(f"{name}: ") for other in names)]


def _require(role: str, parts: Sequence[object], method: str, example: str) -> None:
    for part in parts:
        if isinstance(part, type) or not hasattr(part, method):
            given = f"the class {part.__name__}" if isinstance(part, type) else type(part).__name__
            raise TypeError(f"{role} must be an object with {method}(), such as {example}; got {given}")


def identify(setup: Setup, version: str, examples: Sequence[KeyedExample]) -> Identity:
    """Reads users' code and data, so it can be slow."""
    adapter = fingerprint_of(setup.adapter)
    evaluators = tuple(fingerprint_of(evaluator) for evaluator in setup.evaluators)
    named = {"adapter": adapter, "strategy": fingerprint_of(setup.strategy, state=False)}
    for number, (evaluator, known) in enumerate(zip(setup.evaluators, evaluators, strict=True), 1):
        label = ", ".join(metric_names(evaluator) or ()) or type(evaluator).__name__
        named[f"evaluator {number} ({label})"] = known
    parts = {}
    for name, known in named.items():
        parts[name] = known.digest
        parts.update({f"{name}: {part}": digest for part, digest in known.parts.items()})
    content = hashlib.sha256("".join(example.key for example in examples).encode()).hexdigest()
    plain = {
        "objective": setup.objective,
        "stop conditions": [fingerprint_of(c, state=False).digest for c in setup.stop_conditions],
        "retry policy": [None if n is None else float(n) for n in dataclasses.astuple(setup.retry_policy)],
        "dataset": [version, content],
    }
    return Identity(adapter, evaluators, {**parts, **{name: content_hash(v) for name, v in plain.items()}})


def runner_and_scorer(setup: Setup, identity: Identity) -> tuple[Runner, Scorer]:
    runner = Runner(
        setup.adapter,
        identity.adapter,
        slots=setup.slots,
        policy=setup.retry_policy,
        executor=setup.executor,
        reuse=reuse_from(setup.cache, setup.settings.cache_policy),
        sleeper=setup.sleeper,
    )
    scorer = Scorer(
        setup.evaluators,
        identity.evaluators,
        slots=setup.slots,
        policy=setup.retry_policy,
        prices=setup.adapter.prices,
        sleeper=setup.sleeper,
    )
    return runner, scorer
