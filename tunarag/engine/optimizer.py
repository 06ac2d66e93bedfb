"""The library's entry point."""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, Unpack

from tunarag import threads
from tunarag.analysis.result import OptimizationResult
from tunarag.analysis.warnings import LikelyMistake
from tunarag.checks import require_integer
from tunarag.config import Settings
from tunarag.contracts import Cache, Dataset, Evaluator, EventCallback, SampleStrategy, SearchStrategy
from tunarag.datasets.keyed import KeyedExample, load_examples
from tunarag.domain import Candidate
from tunarag.engine import lifecycle
from tunarag.engine.confirmation import ConfirmOptions, confirm_study
from tunarag.engine.recovery import live_result
from tunarag.engine.setup import Identity, Setup, identify
from tunarag.engine.study import Progress
from tunarag.evaluation.objective import Objective
from tunarag.execution.executor import Executor
from tunarag.execution.retries import Sleeper
from tunarag.integrations.adapter import Adapter
from tunarag.records import StudyStatus
from tunarag.retry import RetryPolicy
from tunarag.serialization import storable
from tunarag.stopping import StopCondition
from tunarag.storage.store import SQLiteStore
from tunarag.storage.studies import AnyRow
from tunarag.threads import in_thread

_log = logging.getLogger("tunarag")


class Optimizer:
    """Searches for the candidate with the best objective, and stores every sample as it goes.

    Without a `store` the study lives in memory. `cache` is where samples of other studies are reused from:
    a `Cache`, or a store. `defaults` are the settings in use today, which a winner is confirmed against.
    `notes` is JSON data to keep with each study.
    """

    def __init__(
        self,
        *,
        adapter: Adapter,
        strategy: SearchStrategy | SampleStrategy,
        evaluators: Iterable[Evaluator],
        objective: Objective,
        store: SQLiteStore | None = None,
        cache: Cache | SQLiteStore | None = None,
        settings: Settings | None = None,
        stop_conditions: Iterable[StopCondition] | None = None,
        retry_policy: RetryPolicy | None = None,
        callbacks: Iterable[EventCallback] = (),
        sleeper: Sleeper = asyncio.sleep,
        clock: Callable[[], float] = time.monotonic,
        duplicate_suggestion_limit: int = 100,
        defaults: Candidate | Mapping[str, Any] | None = None,
        executor: Executor | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(adapter, Adapter):
            raise TypeError("adapter must be a LangChainAdapter, LangGraphAdapter or GoogleADKAdapter")
        require_integer("duplicate_suggestion_limit", duplicate_suggestion_limit, at_least=1)
        for name, given, kind in (
            ("store", store, SQLiteStore),
            ("settings", settings, Settings),
            ("retry_policy", retry_policy, RetryPolicy),
        ):
            if not isinstance(given, kind | None):
                raise TypeError(f"{name} must be a {kind.__name__}, not {type(given).__name__}")
        settings = settings or Settings.resolve()
        self._setup = Setup(
            adapter=adapter,
            strategy=strategy,
            evaluators=tuple(evaluators),
            objective=objective,
            settings=settings,
            stop_conditions=tuple(stop_conditions or ()),
            retry_policy=retry_policy
            or RetryPolicy(
                settings.max_retries, settings.sample_timeout_seconds, settings.trial_timeout_seconds
            ),
            callbacks=tuple(callbacks),
            cache=cache,
            executor=executor,
            defaults=Candidate(defaults) if isinstance(defaults, Mapping) else defaults,
            notes=storable(notes or {}),
            duplicate_limit=duplicate_suggestion_limit,
            clock=clock,
            sleeper=sleeper,
        )
        if not self._setup.evaluators:
            raise ValueError("at least one evaluator is required")
        if stop_conditions is not None and not self._setup.stop_conditions:
            raise ValueError("at least one stop condition is required; pass None for the default")
        self._owns_store = store is None
        self._store = SQLiteStore() if store is None else store
        self._run: lifecycle.Run | None = None
        self._pausing = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def store(self) -> SQLiteStore:
        return self._store

    @property
    def progress(self) -> Progress | None:
        """Of the latest study, once it has started. Any thread may read it."""
        return self._run.study.progress if self._run and self._run.study else None

    def optimize(self, dataset: Dataset, *, study_name: str) -> OptimizationResult:
        return threads.run(lambda: self.aoptimize(dataset, study_name=study_name))

    def resume(self, dataset: Dataset, *, study_id: str) -> OptimizationResult:
        return threads.run(lambda: self.aresume(dataset, study_id=study_id))

    def fork(self, dataset: Dataset, *, study_id: str, study_name: str | None = None) -> OptimizationResult:
        return threads.run(lambda: self.afork(dataset, study_id=study_id, study_name=study_name))

    def confirm(
        self, dataset: Dataset, *, study_id: str, **options: Unpack[ConfirmOptions]
    ) -> OptimizationResult:
        return threads.run(lambda: self.aconfirm(dataset, study_id=study_id, **options))

    async def aoptimize(self, dataset: Dataset, *, study_name: str) -> OptimizationResult:
        """Runs a new study on every example of the dataset. Cancelling it ends the study for good."""
        return await self._start(dataset, study_name, None)

    async def aresume(self, dataset: Dataset, *, study_id: str) -> OptimizationResult:
        """Continues a study whose process died or paused. A completed one is loaded, with no call."""
        self._setup.check_parts()
        row = await lifecycle.stored_study(self._store.database, study_id)
        examples, identity = await self._prepare(dataset)
        lifecycle.check_resumable(row, identity)
        if row.status == StudyStatus.COMPLETED:
            return await in_thread(self._load, study_id)
        return await self._carry_out(study_id, examples, identity)

    async def afork(
        self, dataset: Dataset, *, study_id: str, study_name: str | None = None
    ) -> OptimizationResult:
        """Runs a new study that starts from another's samples, and scores them with these evaluators."""
        parent = await lifecycle.stored_study(self._store.database, study_id)
        return await self._start(dataset, study_name or parent.name, parent)

    async def aconfirm(
        self, dataset: Dataset, *, study_id: str, **options: Unpack[ConfirmOptions]
    ) -> OptimizationResult:
        """Runs the finalists and the defaults on those of the dataset's examples that the study never saw."""
        return await confirm_study(self._store.database, self._setup, study_id, [dataset], **options)

    def pause(self) -> None:
        """Lets the samples in flight finish, and makes the running call return the result so far.

        The study can be resumed, even if the call is then cancelled. Any thread may call this.
        """
        self._pausing = True
        if self._run:
            self._run.pause()

    def close(self) -> None:
        """Closes the store, unless it was passed in."""
        if self._owns_store:
            self._store.close()

    async def _start(self, dataset: Dataset, name: str, parent: AnyRow | None) -> OptimizationResult:
        self._setup.check_parts()
        self._setup.check_metrics()
        examples, identity = await self._prepare(dataset)
        database = self._store.database
        study_id = await lifecycle.create(database, self._setup, identity, len(examples), name, parent)
        return await self._carry_out(study_id, examples, identity)

    async def _prepare(self, dataset: Dataset) -> tuple[list[KeyedExample], Identity]:
        self._pausing = False
        examples = await load_examples(dataset)
        return examples, await in_thread(identify, self._setup, dataset.version, examples)

    async def _carry_out(
        self, study_id: str, examples: Sequence[KeyedExample], identity: Identity
    ) -> OptimizationResult:
        run = self._run = lifecycle.Run(self._store.database, self._setup, identity)
        if self._pausing:
            run.pause()
        await run.carry_out(study_id, examples)
        begun = run.study.begun if run.study else {}
        known = {trial_id: trial.candidate for trial_id, trial in begun.items()}
        result = await in_thread(self._load, study_id, known)
        for warning in result.warnings:
            if isinstance(warning, LikelyMistake):
                warnings.warn(warning, stacklevel=1)
            else:
                _log.warning("%s", warning)
        return result

    def _load(self, study_id: str, known: Mapping[str, Candidate] | None = None) -> OptimizationResult:
        return live_result(self._store.database, study_id, self._setup.strategy, known)
