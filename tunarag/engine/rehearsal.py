"""A few real samples, to show that a tunable works and what a study of it would take."""

import time
from dataclasses import dataclass
from functools import partial
from random import Random

from tunarag.analysis.usage import summarize_roles
from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.executor import Executor
from tunarag.execution.jobs import Job, Ran, Trial
from tunarag.execution.journal import Journal
from tunarag.execution.runner import Runner
from tunarag.execution.scorer import Scorer
from tunarag.fingerprints import fingerprint_of
from tunarag.storage.database import Database
from tunarag.storage.results import usage_totals
from tunarag.storage.rows import Role
from tunarag.storage.studies import create_study, ensure_trial
from tunarag.threads import in_thread
from tunarag.tunable import Tunable


@dataclass(frozen=True, slots=True)
class Rehearsal:
    """The amounts are means, and `None` where they are unknown."""

    sample_ids: list[str]
    sample_cost: float | None
    """Of running one and scoring it."""
    sample_seconds: float | None
    build_cost: float | None
    """Of building one candidate."""
    build_seconds: float
    unpriced: list[str]
    """The models whose calls have no price."""


async def rehearse(
    tunable: Tunable,
    database: Database,
    examples: list[KeyedExample],
    count: int,
    seed: int,
    executor: Executor | None,
) -> Rehearsal:
    """Runs the defaults on half of `count` examples and random candidates on the rest."""
    generator = Random(seed)
    chosen = generator.sample(examples, min(count, len(examples)))
    usual = [tunable.defaults] * ((len(chosen) + 1) // 2) if tunable.defaults else []
    candidates = usual + [tunable.space.sample(generator) for _ in chosen[len(usual) :]]
    adapter, *judges = await in_thread(list, map(fingerprint_of, (tunable.adapter, *tunable.evaluators)))
    policy, prices = tunable.retry_policy, tunable.adapter.prices
    runner = Runner(tunable.adapter, adapter, slots=1, policy=policy, executor=executor)
    scorer = Scorer(tunable.evaluators, judges, slots=1, policy=policy, prices=prices)
    study_id = await database.awrite(partial(create_study, name=tunable.id, config_hash=""))
    journal = Journal(database, study_id)
    done: list[tuple[Ran, float]] = []
    for candidate, example in zip(candidates, chosen, strict=True):
        trial_id = await database.awrite(partial(ensure_trial, study_id=study_id, candidate=candidate))
        job, started = Job(Trial(trial_id, candidate), example), time.perf_counter()
        ran = await runner.score(journal, job, await runner.call(journal, job), scorer)
        done.append((ran, time.perf_counter() - started - ran.build_seconds))
    await journal.flush()
    totals = await database.aread(partial(usage_totals, study_id=study_id))
    worked = [(ran, seconds) for ran, seconds in done if not ran.sample.failed]
    spent = summarize_roles(totals, unpriced=any(ran.sample.cost is None for ran, _ in worked))
    costs = {role: spent[role].cost if role in spent else 0.0 for role in Role}
    pipeline, judge, factory = costs[Role.PIPELINE], costs[Role.JUDGE], costs[Role.FACTORY]
    built = len({ran.sample.trial_id for ran, _ in done})
    return Rehearsal(
        [ran.sample.id for ran, _ in done],
        None if not worked or pipeline is None or judge is None else (pipeline + judge) / len(worked),
        sum(seconds for _, seconds in worked) / len(worked) if worked else None,
        None if factory is None else factory / built,
        sum(ran.build_seconds for ran, _ in done) / built,
        sorted({model for ran, _ in done for model in ran.unpriced}),
    )
