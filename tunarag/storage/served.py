"""What the service reads: the outputs that a caller names, and what it has spent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from tunarag.storage.leases import chunks
from tunarag.storage.rows import Metrics, StoredSample
from tunarag.storage.samples import load_samples, load_scores, request_samples
from tunarag.storage.tables import examples, requests, samples, spend, studies, trials

AHEAD = "ahead"
"""The `request_key` of a sample that was run ahead and that nobody has asked for."""

_IDS: Any = bindparam("ids", expanding=True)
_spend = select(spend)
_served = studies.c.served_key.is_not(None)
_served_trials = (
    select(trials.c.id, studies.c.name, trials.c.study_id, trials.c.candidate, trials.c.candidate_hash)
    .join(studies)
    .where(_served, trials.c.id.in_(_IDS))
)
_executions = (
    select(requests.c.execution_id, studies.c.name, requests.c.id)
    .join(studies, studies.c.id == requests.c.study_id)
    .where(_served, requests.c.execution_id.in_(_IDS))
)


@dataclass(frozen=True, slots=True)
class ServedTrial:
    id: str
    tunable_id: str
    """A served study is named after its tunable."""
    study_id: str
    parameters: dict[str, Any] = field(compare=False)
    candidate_hash: str


@dataclass(frozen=True, slots=True)
class Execution:
    tunable_id: str
    request_key: str


@dataclass(frozen=True, slots=True)
class Named:
    """The ids in one evaluate request."""

    execution_id: str | None
    output_ids: Sequence[str]
    inline_subjects: Sequence[str]


@dataclass(frozen=True, slots=True)
class Found:
    """By id. It may also hold what other requests named."""

    executions: dict[str, Execution]
    samples: dict[str, StoredSample]
    trials: dict[str, ServedTrial]
    inline_scores: dict[str, dict[str, Metrics]]


def look_up(connection: Connection, wanted: list[Named]) -> list[Found]:
    """With inline outputs, it also finds the samples of their execution."""
    executions = {
        row[0]: Execution(*row[1:])
        for ids in chunks({named.execution_id for named in wanted if named.execution_id})
        for row in connection.execute(_executions, {"ids": ids})
    }
    output_ids = {output_id for named in wanted for output_id in named.output_ids}
    for named in wanted:
        if named.inline_subjects and (execution := executions.get(named.execution_id or "")):
            output_ids.update(sample.id for sample in request_samples(connection, execution.request_key))
    stored = {found.sample.id: found for found in load_samples(connection, list(output_ids)) if found}
    their_trials = {
        row[0]: ServedTrial(*row)
        for ids in chunks({found.sample.trial_id for found in stored.values()})
        for row in connection.execute(_served_trials, {"ids": ids})
    }
    scores = load_scores(connection, {subject for named in wanted for subject in named.inline_subjects})
    return [Found(executions, stored, their_trials, scores)] * len(wanted)


def stored_for_request(connection: Connection, request_key: str) -> list[StoredSample]:
    ids = [sample.id for sample in request_samples(connection, request_key)]
    return [found for found in load_samples(connection, ids) if found]


def example_contents(connection: Connection, keys: Sequence[str]) -> dict[str, Any]:
    query = select(examples.c.key, examples.c.content).where(examples.c.key.in_(_IDS))
    return {row[0]: row[1] for some in chunks(keys) for row in connection.execute(query, {"ids": some})}


def spend_totals(connection: Connection, askers: list[None]) -> list[dict[str, float]]:
    """By account."""
    return [{row.account: row.cost for row in connection.execute(_spend)}] * len(askers)


def unused_ahead(connection: Connection, trial_id: str | None = None) -> tuple[int, float]:
    """How many samples were run ahead in vain so far, and the part of their cost that is known."""
    query = select(func.count(), func.sum(samples.c.cost)).where(samples.c.request_key == AHEAD)
    count, cost = connection.execute(query.where(samples.c.trial_id == trial_id) if trial_id else query).one()
    return count, cost or 0.0
