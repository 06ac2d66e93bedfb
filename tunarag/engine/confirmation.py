"""Tests a study's finalists on examples that its search never saw."""

import dataclasses
import time
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

from tunarag import threads
from tunarag.analysis.result import OptimizationResult
from tunarag.analysis.scoring import Scoring
from tunarag.analysis.table import read_table
from tunarag.analysis.verdict import Confirmation, Contestant, decide
from tunarag.candidates import candidate_key
from tunarag.checks import require_integer
from tunarag.config import Settings
from tunarag.contracts import Cache, Dataset
from tunarag.datasets.keyed import load_examples
from tunarag.domain import Candidate
from tunarag.engine.budget import Budget
from tunarag.engine.lineup import FEWEST_EXAMPLES, FINALISTS, STAGE, Lineup, cost_of, draw_up
from tunarag.engine.playoff import Playoff
from tunarag.engine.recovery import live_candidate, live_result, owning
from tunarag.engine.setup import Identity, Setup, identify
from tunarag.errors import BudgetError, ConfigurationError
from tunarag.execution.executor import Executor
from tunarag.execution.jobs import Trial
from tunarag.policies import PromotionPolicy
from tunarag.records import StudyStatus, TrialStatus
from tunarag.search.sweeps import RandomSearch
from tunarag.serialization import content_hash
from tunarag.stopping import CostBudget, MaxSamples, StopCondition, TimeBudget
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.results import chosen_columns
from tunarag.storage.store import SQLiteStore
from tunarag.storage.studies import AnyRow, row_of
from tunarag.storage.tables import studies, trials
from tunarag.threads import in_thread
from tunarag.tunable import Tunable


class ConfirmOptions(TypedDict, total=False):
    finalists: int
    """How many of the best trials meet the defaults."""
    max_samples: int | None
    max_cost: float | None
    max_seconds: float | None
    again: bool
    """Replaces a stored confirmation with a new one, on examples that the last did not use."""
    policy: PromotionPolicy | None
    on_progress: Callable[[int, int], object] | None
    """Gets the samples that are done and those that are planned. It runs on the event loop."""


def confirm(
    tunable: Tunable,
    store: SQLiteStore,
    study_id: str,
    *,
    dataset: Dataset | None = None,
    settings: Settings | None = None,
    cache: Cache | SQLiteStore | None = None,
    executor: Executor | None = None,
    **options: Unpack[ConfirmOptions],
) -> OptimizationResult:
    """The sync form of `aconfirm`."""
    parts: dict[str, Any] = {"dataset": dataset, "settings": settings, "cache": cache, "executor": executor}
    return threads.run(lambda: aconfirm(tunable, store, study_id, **parts, **options))


async def aconfirm(
    tunable: Tunable,
    store: SQLiteStore,
    study_id: str,
    *,
    dataset: Dataset | None = None,
    settings: Settings | None = None,
    cache: Cache | SQLiteStore | None = None,
    executor: Executor | None = None,
    **options: Unpack[ConfirmOptions],
) -> OptimizationResult:
    """The study's result, with its `confirmation`. The study may be a local one or a served one.

    The examples come from `dataset`, or else from the tunable's. Asked again, it makes no call.
    """
    setup = Setup(
        adapter=tunable.adapter,
        strategy=RandomSearch(tunable.space),  # only its space is used, to restore stored candidates
        evaluators=tuple(tunable.evaluators),
        objective=tunable.objective,
        settings=settings or Settings.resolve(),
        stop_conditions=(),
        retry_policy=tunable.retry_policy,
        callbacks=(),
        cache=cache,
        executor=executor,
        defaults=tunable.defaults,
        notes={},
        duplicate_limit=1,
        clock=time.monotonic,
    )
    options["policy"] = options.get("policy") or tunable.promotion_policy
    datasets = list(tunable.datasets.values()) if dataset is None else [dataset]
    return await confirm_study(store.database, setup, study_id, datasets, **options)


async def confirm_study(
    database: Database,
    setup: Setup,
    study_id: str,
    datasets: Sequence[Dataset],
    *,
    finalists: int = FINALISTS,
    max_samples: int | None = None,
    max_cost: float | None = None,
    max_seconds: float | None = None,
    again: bool = False,
    policy: PromotionPolicy | None = None,
    on_progress: Callable[[int, int], object] | None = None,
) -> OptimizationResult:
    """For a caller that has the parts of a study, and no tunable."""
    require_integer("finalists", finalists, at_least=1)
    caps: list[StopCondition] = [] if max_samples is None else [MaxSamples(max_samples)]
    caps += [] if max_cost is None else [CostBudget(max_cost)]
    caps += [] if max_seconds is None else [TimeBudget(max_seconds)]
    identity = await in_thread(identify, setup, "", ())
    study = await _confirmable(database, study_id, setup, identity)
    if again or not _is_settled(study, setup):
        examples = [await load_examples(dataset) for dataset in datasets]
        by_key = {example.key: example for dataset in examples for example in dataset}
        async with owning(database, study_id) as lease:
            study = await _confirmable(
                database, study_id, setup, identity
            )  # the last owner may have ended it
            if again or not _is_settled(study, setup):
                lineup = _unfinished(study, setup, by_key, again) or await in_thread(
                    draw_up, database, study, examples, setup.defaults, finalists, max_samples
                )
                budget = Budget([*caps, MaxSamples(lineup.samples)], 1, setup.clock)
                playoff = Playoff(database, lease, _account(study), setup, identity, budget)
                entries = await _begin(playoff, lineup)
                contestants = [Trial(row.id, candidate) for row, candidate in entries]
                await playoff.run(contestants, [by_key[key] for key in lineup.example_keys], on_progress)
                rows = [row for row, _ in entries]
                outcome = await in_thread(_judge, playoff, study, lineup, rows, policy or PromotionPolicy())
                await _settle(playoff, study, lineup, rows[0], outcome)
    return await in_thread(live_result, database, study_id, setup.strategy)


async def _confirmable(database: Database, study_id: str, setup: Setup, identity: Identity) -> AnyRow:
    try:
        study = await database.aread(lambda connection: row_of(connection, studies, study_id))
    except KeyError:
        raise ConfigurationError(
            f"unknown study: {study_id} is not in {database.name}", stage=STAGE
        ) from None
    if study.details is None:
        raise ConfigurationError(f"study {study_id} has no samples to confirm from", stage=STAGE)
    if study.status in (StudyStatus.CREATED, StudyStatus.RUNNING) and not study.served_key:
        raise ConfigurationError(f"study {study_id} has not ended; resume it, and then confirm", stage=STAGE)
    if study.served_key:  # the service keeps one digest for all evaluators
        parts = {name: identity.parts[name] for name in ("adapter", "objective")}
        parts["evaluators"] = content_hash([known.digest for known in identity.evaluators])
        identity = dataclasses.replace(identity, parts=parts)
    differing = identity.changed_from(study.details["parts"])
    if changed := [name for name in differing if name.startswith(("adapter", "evaluator", "objective"))]:
        raise ConfigurationError(
            f"study {study_id} cannot be confirmed, since it ran with other code. Changed: "
            f"{'; '.join(changed)}. Undo that, or run a new study",
            stage=STAGE,
            details={"changed": changed},
        )
    return study


def _is_settled(study: AnyRow, setup: Setup) -> bool:
    stored = study.confirmation or {}
    if "outcome" in stored and stored["defaults_hash"] != _defaults_hash(setup):
        raise ConfigurationError(
            f"study {study.id} was confirmed with other defaults; pass again=True to confirm it anew, on "
            "examples that it has not used",
            stage=STAGE,
        )
    return "outcome" in stored


def _unfinished(study: AnyRow, setup: Setup, examples: Container[str], again: bool) -> Lineup | None:
    """The line-up of a confirmation that was cut off, so that none of its samples is paid for twice."""
    if "lineup" not in (study.confirmation or {}):
        return None
    lineup = Lineup(**study.confirmation["lineup"])
    if lineup.defaults_hash == _defaults_hash(setup) and all(key in examples for key in lineup.example_keys):
        return lineup
    if again:
        return None
    raise ConfigurationError(
        f"study {study.id} has an unfinished confirmation with other defaults or held-out examples; "
        "restore those, or pass again=True to give it up",
        stage=STAGE,
    )


async def _begin(playoff: Playoff, lineup: Lineup) -> list[tuple[AnyRow, Candidate]]:
    setup, read = playoff.setup, playoff.database.aread
    entries = []
    for trial_id in lineup.trial_ids:
        row = await read(partial(row_of, table=trials, row_id=trial_id))
        is_defaults = row.candidate_hash == lineup.defaults_hash
        candidate = setup.defaults if is_defaults else await in_thread(live_candidate, setup.strategy, row)
        if candidate is None:
            raise ConfigurationError(
                f"trial {row.sequence} cannot run again: the search space no longer holds its values",
                stage=STAGE,
            )
        entries.append((row, candidate))
    cost = await read(partial(cost_of, study_id=playoff.study_id, trial_ids=lineup.trial_ids))
    playoff.budget.exact_cost = cost - lineup.cost_before
    changes = playoff.changes()
    changes.update_study(confirmation={"lineup": dataclasses.asdict(lineup)})
    changes.event("confirmation.started", {"samples": lineup.samples, "trial_ids": lineup.trial_ids})
    await playoff.commit(changes)
    return entries


def _judge(
    playoff: Playoff, study: AnyRow, lineup: Lineup, rows: Sequence[AnyRow], policy: PromotionPolicy
) -> Confirmation:
    """Blocks. Only the examples that every contestant finished count."""
    by_example = [[playoff.samples.get((row.id, key)) for row in rows] for key in lineup.example_keys]
    complete = [samples for samples in by_example if all(samples)]
    stop_reason = None if len(complete) == len(by_example) else playoff.cap_reached
    if playoff.samples and not playoff.scored:
        raise playoff.diagnosis()
    if len(complete) < FEWEST_EXAMPLES:
        raise BudgetError(
            f"the confirmation reached {stop_reason} before it could compare anything; raise that cap and "
            "confirm again, which keeps the samples so far",
            stage=STAGE,
        )
    ids = [sample.id for samples in complete for sample in samples if sample]
    details = StudyDetails.from_data(study.details)
    table = playoff.database.read(lambda connection: read_table(chosen_columns(connection, ids)))
    return decide(
        Scoring(table, details.objective),
        [Contestant(row.id, row.sequence, Candidate(row.candidate)) for row in rows],
        against_defaults=lineup.defaults_hash is not None,
        alpha=policy.alpha,
        min_effect=policy.objective_effect(details.objective),
        max_miss_rate=details.max_miss_rate,
        stop_reason=stop_reason,
    )


async def _settle(
    playoff: Playoff, study: AnyRow, lineup: Lineup, baseline: AnyRow, outcome: Confirmation
) -> None:
    changes = playoff.changes()
    changes.update_study(confirmation={"defaults_hash": lineup.defaults_hash, "outcome": outcome.as_data()})
    if not baseline.searched and not study.served_key:  # a served study's trials never end
        changes.update_trial(baseline.id, status=TrialStatus.SUCCEEDED.value)
    winner = outcome.winner.trial_id if outcome.winner else None
    changes.event("confirmation.completed", {"verdict": outcome.verdict, "winner_trial_id": winner})
    await playoff.commit(changes)


def _account(study: AnyRow) -> str | None:
    """A served study is named for its tunable, whose running total the service's spend cap reads."""
    return str(study.name) if study.served_key else None


def _defaults_hash(setup: Setup) -> str | None:
    return candidate_key(setup.defaults) if setup.defaults else None
