"""A search and its confirmation under one budget: what `tunarag optimize` does."""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from sqlalchemy import Connection

from tunarag import threads
from tunarag.analysis.result import OptimizationResult
from tunarag.config import Settings
from tunarag.contracts import Dataset
from tunarag.engine.allotment import Allotment, Plan, allot, benchmark_of
from tunarag.engine.confirmation import ConfirmOptions, aconfirm
from tunarag.engine.lifecycle import stored_study
from tunarag.engine.lineup import cost_of
from tunarag.engine.optimizer import Optimizer
from tunarag.engine.study import Progress
from tunarag.errors import BudgetError, ConfigurationError, DatasetError, ResumeError
from tunarag.execution.executor import Executor
from tunarag.records import StudyStatus
from tunarag.search.adaptive import AdaptiveSearch
from tunarag.storage.lookup import sample_counts
from tunarag.storage.rows import Role
from tunarag.storage.store import SQLiteStore
from tunarag.storage.studies import AnyRow, study_costs
from tunarag.tunable import Tunable

_log = logging.getLogger("tunarag")
_COST_POLL_SECONDS = 1.0
_ROUNDING = 1e-6


class TuneOptions(TypedDict, total=False):
    """The limits are for the search and the confirmation together. With none, it runs 1,000 samples."""

    max_samples: int | None
    max_cost: float | None
    max_seconds: float | None
    seed: int | None
    """For the held-out split and the search. The default is the settings'."""
    benchmark: str | None
    """Which of the tunable's datasets, if it has several."""
    study_name: str | None


class _Paused(Exception):
    pass


def tune(
    tunable: Tunable, store: SQLiteStore | None = None, **options: Unpack[TuneOptions]
) -> OptimizationResult:
    """The sync form of `atune`."""
    return threads.run(lambda: atune(tunable, store, **options))


async def atune(
    tunable: Tunable, store: SQLiteStore | None = None, **options: Unpack[TuneOptions]
) -> OptimizationResult:
    """Searches, and then confirms the finalists on held-out examples. With no `store` it keeps nothing."""
    with SQLiteStore() if store is None else contextlib.nullcontext(store) as opened:
        result = await Tuner(tunable, opened).atune(**options)
    assert result is not None  # nobody could pause it
    return result


class Tuner:
    """One run of `atune` that can be watched, paused and resumed. Paused, its methods return `None`.

    With `reuse`, a sample in the store that still holds is not paid for again.
    """

    def __init__(
        self,
        tunable: Tunable,
        store: SQLiteStore,
        *,
        reuse: bool = True,
        settings: Settings | None = None,
        executor: Executor | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        self.allotment: Allotment | None = None
        self.confirming = False
        self._tunable = tunable
        self._store = store
        self._settings = settings or Settings.resolve()
        self._parts: dict[str, Any] = {
            "settings": self._settings,
            "cache": store if reuse else None,
            "executor": executor,
        }
        self._notes = notes or {}
        self._optimizer: Optimizer | None = None
        self._confirmation: Progress | None = None
        self._paused = False

    @property
    def progress(self) -> Progress | None:
        """Of the search and the confirmation together, once the study has started. Any thread may read it."""
        search, later = self._optimizer and self._optimizer.progress, self._confirmation
        if not (search and self.allotment):
            return later
        share = self.allotment.search_share
        if not later:
            return dataclasses.replace(search, share=search.share * share)
        return dataclasses.replace(
            search,
            samples=search.samples + later.samples,
            cost=None if search.cost is None else later.cost or search.cost,
            elapsed_seconds=search.elapsed_seconds + later.elapsed_seconds,
            share=share + later.share * (1 - share),
        )

    def pause(self) -> None:
        """Lets the samples in flight finish. The study can be resumed, even if the call is then cancelled."""
        self._paused = True
        if self._optimizer:
            self._optimizer.pause()

    async def atune(self, **options: Unpack[TuneOptions]) -> OptimizationResult | None:
        seed = options.get("seed")
        plan = Plan(
            benchmark_of(self._tunable, options.get("benchmark")),
            self._settings.seed if seed is None else seed,
            *(options.get("max_samples"), options.get("max_cost"), options.get("max_seconds")),
        )
        return await self._run(plan, None, (options.get("study_name") or "").strip() or self._tunable.id)

    async def aresume(self, study_id: str) -> OptimizationResult | None:
        """Continues the search or the confirmation, within the budget that the study was given."""
        study = await stored_study(self._store.database, study_id)
        plan = study.details and study.details["notes"].get("plan")
        if not plan:
            driver = "the Traigent SDK" if study.served_key else "the program that started it"
            raise ResumeError(f"study {study_id} can only be continued by {driver}", stage="resume")
        return await self._run(Plan(**plan), study_id, study.name)

    async def aconfirm(
        self, study_id: str, dataset: Dataset | None = None, **options: Unpack[ConfirmOptions]
    ) -> OptimizationResult | None:
        """`tunarag.aconfirm`, for any study of this tunable, with progress and pausing."""
        started = time.monotonic()
        self._confirmation = Progress(study_id, 0, 0, 0, 0, None, 0.0, 0.0, None, None)
        self.confirming = True

        def advance(done: int, planned: int) -> None:
            self._note(samples=done, share=done / planned, elapsed_seconds=time.monotonic() - started)
            if self._paused and done < planned:
                raise _Paused  # the confirmation lets its other samples finish

        if self._paused:
            return None
        options["on_progress"] = advance
        watching = asyncio.create_task(self._watch_cost(study_id))
        try:
            return await aconfirm(
                self._tunable, self._store, study_id, dataset=dataset, **self._parts, **options
            )
        except _Paused:
            return None
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)

    async def _run(self, plan: Plan, study_id: str | None, name: str) -> OptimizationResult | None:
        tunable = self._tunable
        allotment = self.allotment = await allot(tunable, plan)
        optimizer = self._optimizer = Optimizer(
            adapter=tunable.adapter,
            strategy=AdaptiveSearch(tunable.space, seed=plan.seed),
            evaluators=tunable.evaluators,
            objective=tunable.objective,
            store=self._store,
            stop_conditions=allotment.search_limits,
            retry_policy=tunable.retry_policy,
            defaults=tunable.defaults,
            notes={**self._notes, "tunable": tunable.id, "plan": dataclasses.asdict(plan)},
            **self._parts,
        )
        if self._paused:
            return None
        if study_id is None:
            result = await optimizer.aoptimize(allotment.searched, study_name=name)
        else:
            result = await optimizer.aresume(allotment.searched, study_id=study_id)
        if result.study_status is not StudyStatus.COMPLETED:
            return None
        if result.best_trial is None or result.confirmation:
            return result
        if allotment.obstacle:
            return _unconfirmed(result, allotment.obstacle)
        study = await stored_study(self._store.database, result.study_id)
        left = await self._store.database.aread(partial(_budget_left, study=study, plan=plan, result=result))
        if any(amount <= 0 for amount in left.values()):
            return _unconfirmed(result, "the search's last samples used up the budget")
        # One that is under way has its examples already, and they may be any that the search never ran.
        dataset = tunable.datasets[plan.benchmark] if study.confirmation else allotment.held_out
        try:
            return await self.aconfirm(study.id, dataset, **left)
        except (BudgetError, ConfigurationError, DatasetError) as error:
            return _unconfirmed(result, error.message)

    async def _watch_cost(self, study_id: str) -> None:
        while True:
            costs = await self._store.database.aread(partial(study_costs, study_id=study_id))
            self._note(cost=sum(costs.values()) or None)
            await asyncio.sleep(_COST_POLL_SECONDS)

    def _note(self, **fields: Any) -> None:
        assert self._confirmation
        self._confirmation = dataclasses.replace(self._confirmation, **fields)


def _budget_left(
    connection: Connection, study: AnyRow, plan: Plan, result: OptimizationResult
) -> dict[str, Any]:
    """After the search. An interrupted confirmation counts what it has used by itself."""
    cost = sum(study_costs(connection, study.id).values())
    if lineup := (study.confirmation or {}).get("lineup"):
        cost -= cost_of(connection, study.id, lineup["trial_ids"]) - lineup["cost_before"]
    samples = sample_counts(connection, study.id).paid_in_search
    used = {"max_samples": samples, "max_cost": cost, "max_seconds": study.elapsed_seconds}
    left = {name: limit - used[name] for name in used if (limit := getattr(plan, name)) is not None}
    parts = (result.usage_by_role.get(role) for role in (Role.PIPELINE, Role.JUDGE))
    on_samples = sum(part.exact_cost + part.estimated_cost for part in parts if part)
    if "max_cost" in left and on_samples and samples and not lineup:
        # Planning no more than the money buys keeps the samples in flight from overshooting it.
        affordable = int(left["max_cost"] * samples / on_samples + _ROUNDING)
        left["max_samples"] = min(affordable, left.get("max_samples", affordable))
    return left


def _unconfirmed(result: OptimizationResult, why: str) -> OptimizationResult:
    warning = f"The winner is not confirmed: {why}."
    _log.warning("%s", warning)
    return dataclasses.replace(result, warnings=(*result.warnings, warning))
