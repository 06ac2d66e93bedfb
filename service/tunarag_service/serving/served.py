"""One tunable in the service: its studies and trials, and the runner and scorer that work on them."""

import asyncio
import functools
import json
import logging
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tunarag.candidates import candidate_key
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate
from tunarag.errors import ConfigurationError
from tunarag.execution.jobs import Job, Output, Ran, Scored, Trial
from tunarag.execution.reuse import StoreReuse
from tunarag.execution.runner import Runner
from tunarag.execution.scorer import Scorer
from tunarag.failures import Failure
from tunarag.fingerprints import fingerprint_of
from tunarag.serialization import content_hash
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.rows import Metrics
from tunarag.storage.served import ServedTrial
from tunarag.storage.studies import ensure_served_study
from tunarag.threads import in_thread
from tunarag.tunable import Tunable
from tunarag_service.observing.observer import Observer
from tunarag_service.options import ServiceOptions
from tunarag_service.serving.catalog import Benchmark, load_catalog
from tunarag_service.serving.config_space import config_space
from tunarag_service.serving.journals import Outbox, RequestJournal
from tunarag_service.serving.labels import LabelledSpace
from tunarag_service.serving.lanes import Turn
from tunarag_service.serving.names import MetricNames
from tunarag_service.serving.refusals import ItemError, ShuttingDown, invalid
from tunarag_service.serving.spending import SpendCap

logger = logging.getLogger(__name__)

_CONFIGS_KEPT = 4096


class CountingTrial(Trial):
    """Each request has a copy, which counts its retries."""

    retries = 0

    async def retry_scheduled(self, failure: Failure, retry: int, delay: float) -> None:
        self.retries += 1


@dataclass(slots=True)
class Config:
    candidate: Candidate
    trials: dict[str, CountingTrial] = field(default_factory=dict)
    """By study."""


class Scoring:
    """Shared by the requests in flight that score one output against one example, so that only one pays."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.scores: dict[str, Metrics] = {}


class Served:
    """Checks at once that the tunable can be published. `load` must finish before the first request."""

    def __init__(self, tunable: Tunable, database: Database, options: ServiceOptions, observer: Observer):
        self.tunable = tunable
        self.database = database
        self.options = options
        self.observer = observer
        self.cap = SpendCap(database, tunable, options.max_spend)
        self.stopping = False
        """From then on no pipeline call starts. Scoring goes on, since the SDK never retries an evaluate."""
        try:
            self.names = MetricNames(tunable)
            self._space = LabelledSpace(tunable.space, tunable.defaults)
            self.config_space = config_space(tunable, self._space, self.names)
        except (ValueError, ItemError) as error:
            raise self._unfit(error) from None
        self._config = functools.lru_cache(_CONFIGS_KEPT)(self._parse_config)
        self.trial = functools.lru_cache(_CONFIGS_KEPT)(self._restore_trial)
        self.scorings = weakref.WeakValueDictionary[tuple[str, str], Scoring]()
        self._cluster: Any = None
        for warning in tunable.warnings:
            logger.warning("%s: %s", tunable.id, warning)

    async def load(self) -> None:
        tunable, slots = self.tunable, self.options.concurrency
        try:
            self.catalog = await load_catalog(tunable.datasets)
        except ValueError as error:
            raise self._unfit(error) from None
        parts = tunable.adapter, tunable.space, *tunable.evaluators
        adapter, space, *evaluators = await in_thread(lambda: [fingerprint_of(part) for part in parts])
        self._parts = {
            "adapter": adapter.digest,
            "space": space.digest,
            "evaluators": content_hash([evaluator.digest for evaluator in evaluators]),
            "objective": content_hash(tunable.objective),
        }
        if self.options.dask:
            from tunarag.execution.cluster import DaskExecutor

            self._cluster = DaskExecutor(tunable.adapter, self.options.dask)
            await self._cluster.start()
        policy = tunable.retry_policy
        reuse = StoreReuse(self.database) if self.options.cache else None
        self._runner = Runner(
            tunable.adapter, adapter, slots=slots, policy=policy, executor=self._cluster, reuse=reuse
        )
        self.scorer = Scorer(
            tunable.evaluators, evaluators, slots=slots, policy=policy, prices=tunable.adapter.prices
        )
        self.call_slots, self.scoring_slots = asyncio.Semaphore(slots), asyncio.Semaphore(slots)
        self.stopping = False

    async def close(self) -> None:
        if self._cluster:
            await self._cluster.close()

    @property
    def any_example(self) -> KeyedExample:
        return self.catalog.benchmarks[0].examples[0]

    def config(self, values: Mapping[str, Any]) -> Config:
        return self._config(json.dumps(values))

    async def study_of(self, benchmark: Benchmark) -> str:
        if benchmark.study_id is None:
            tunable = self.tunable
            details = StudyDetails(
                tunable.objective,
                len(benchmark.examples),
                defaults_hash=candidate_key(tunable.defaults) if tunable.defaults else None,
                parts={**self._parts, "dataset": benchmark.version},
                notes={
                    "tunable": tunable.id,
                    "benchmark": benchmark.id,
                    "app": self.options.app,
                    "labels": self._space.labels,
                },
            )
            key = content_hash([tunable.id, benchmark.id, details.parts, details.defaults_hash])
            benchmark.study_id = await self.database.awrite(
                lambda connection: ensure_served_study(connection, tunable.id, key, details)
            )
        return benchmark.study_id

    def forget_studies(self) -> None:
        """One was deleted under this process."""
        for benchmark in self.catalog.benchmarks:
            benchmark.study_id = None

    async def run(self, outbox: Outbox, turn: Turn, study_id: str, job: Job) -> Ran:
        account = self.cap.pipeline_account
        journal = RequestJournal(outbox, study_id, account, self._permit_call)
        with self.observer.span("sample", example_id=job.example.id, trial_id=job.trial.id) as span:
            ran = await self._runner.reuse(journal, job)
            if ran is None:
                async with turn:
                    ran = await self._runner.call(journal, job)
                    if ran.unpriced or (ran.sample.cost is None and not ran.failure):
                        self.cap.saw_unknown_cost(account, ran.unpriced)
                    if self.cap.is_set and ran.sample.cost:  # the slot's next call must see this spend
                        await outbox.flush()
            self.observer.sampled(span, self.tunable.id, ran)
        return ran

    async def score(
        self,
        outbox: Outbox,
        turn: Turn,
        study_id: str,
        output: Output,
        example: KeyedExample,
        trial: Trial | None,
        kwargs: Mapping[str, Any] | None = None,
        ranks: bool = True,
    ) -> Scored:
        journal = RequestJournal(outbox, study_id, self.cap.scoring_account, self._permit_scoring)
        with self.observer.span("score", example_id=example.id) as span:
            async with turn:
                scored = await self.scorer.score(journal, output, example, trial, kwargs=kwargs, ranks=ranks)
            if scored.unpriced:
                self.cap.saw_unknown_cost(self.cap.scoring_account, scored.unpriced)
            self.observer.scored(span, self.tunable.id, scored)
        return scored

    async def _permit_call(self) -> None:
        if self.stopping:
            raise ShuttingDown
        await self.cap.check(self.cap.pipeline_account)

    async def _permit_scoring(self) -> None:
        await self.cap.check(self.cap.scoring_account)

    def _parse_config(self, text: str) -> Config:
        try:
            return Config(self._space.candidate(json.loads(text)))
        except ValueError as error:
            raise invalid(f"invalid config: {error}", "INVALID_CONFIG") from None

    def _restore_trial(self, stored: ServedTrial) -> Trial:
        """With its secrets where the space still has them, so that they are masked in a scorer's failure."""
        live = self.tunable.space.restore(stored.parameters, stored.candidate_hash)
        return Trial(stored.id, live or Candidate(stored.parameters))

    def _unfit(self, error: Exception) -> ConfigurationError:
        return ConfigurationError(f"tunable {self.tunable.id!r} cannot be served: {error}")
