"""Changes to one study that commit together. Those of many samples share each SQL statement."""

import dataclasses
import operator
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from tunarag.candidates import candidate_key, stored_parameters
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate, MetricValue, UsageRecord
from tunarag.failures import Failure
from tunarag.records import AttemptStatus, StudyStatus, TrialStatus
from tunarag.serialization import storable
from tunarag.storage import steps
from tunarag.storage.bulk import Row
from tunarag.storage.leases import Lease, LeaseLost, lost
from tunarag.storage.rows import Metrics, Role, Sample, pack

Step = Callable[[Connection, list[Row]], None]
_SAMPLE_FIELDS = tuple(field.name for field in dataclasses.fields(Sample))
_sample_values = operator.attrgetter(*_SAMPLE_FIELDS)


class Changes:
    """Checks nothing but its lease: the caller knows the state that it is changing.

    If another process has taken the lease over, only the usage is kept, since that money was spent.
    """

    __slots__ = ("account", "lease", "now", "rows", "study_id")

    def __init__(self, study_id: str, lease: Lease | None = None, account: str | None = None) -> None:
        self.study_id = study_id
        self.lease = lease
        self.account = account
        """The running total that its costs are added to."""
        self.now = time.time()
        self.rows: list[tuple[Step, Row]] = []

    def event(self, event_type: str, payload: Mapping[str, Any] | None = None) -> None:
        self._add(
            steps.append_events,
            study_id=self.study_id,
            type=event_type,
            payload=storable(payload or {}),
            created_at=self.now,
        )

    def update_study(self, **columns: Any) -> None:
        self._add(steps.update_studies, row=self.study_id, updated_at=self.now, **columns)

    def move_study(self, previous: StudyStatus, status: StudyStatus, **columns: Any) -> None:
        self.update_study(status=status.value, **columns)
        self.event(f"study.{status}", {"previous_status": previous})

    def add_trial(
        self,
        sequence: int,
        candidate: Candidate,
        *,
        status: TrialStatus = TrialStatus.PENDING,
        searched: bool = True,
    ) -> str:
        trial_id = str(uuid.uuid4())
        self._add(
            steps.insert_trials,
            id=trial_id,
            study_id=self.study_id,
            sequence=sequence,
            candidate_hash=candidate_key(candidate),
            candidate=stored_parameters(candidate),
            status=status.value,
            cached=False,
            searched=searched,
            created_at=self.now,
            updated_at=self.now,
        )
        self.event("trial.reserved", {"sequence": sequence, "trial_id": trial_id})
        return trial_id

    def update_trial(self, trial_id: str, **columns: Any) -> None:
        self._add(steps.update_trials, row=trial_id, updated_at=self.now, **columns)

    def start_attempt(self, trial_id: str, number: int, started_at: float, lease_seconds: float) -> str:
        attempt_id = str(uuid.uuid4())
        self._add(
            steps.insert_attempts,
            id=attempt_id,
            trial_id=trial_id,
            number=number,
            status=AttemptStatus.RUNNING.value,
            started_at=started_at,
            lease_expires_at=started_at + lease_seconds,
        )
        self.update_trial(trial_id, status=TrialStatus.RUNNING.value)
        self.event(
            "trial.attempt.started", {"attempt": number, "attempt_id": attempt_id, "trial_id": trial_id}
        )
        return attempt_id

    def finish_attempt(
        self, trial_id: str, attempt_id: str, status: AttemptStatus, error: str | None, at: float
    ) -> None:
        self._add(steps.update_attempts, row=attempt_id, status=status.value, error=error, finished_at=at)
        self.event(f"trial.attempt.{status}", {"attempt_id": attempt_id, "trial_id": trial_id})

    def end_trial(
        self,
        trial_id: str,
        attempt_id: str | None,
        status: TrialStatus,
        *,
        metrics: Sequence[MetricValue] = (),
        usage_count: int = 0,
        error: str | None = None,
        at: float,
    ) -> None:
        for metric in metrics:
            self._add(
                steps.insert_metrics,
                trial_id=trial_id,
                name=metric.name,
                value=metric.value if metric.available else None,
                status=metric.status.value,
                coverage=metric.coverage,
            )
        if attempt_id is not None:
            self._add(steps.update_attempts, row=attempt_id, status=status.value, error=error, finished_at=at)
        self.update_trial(trial_id, status=status.value, error=error)
        self.event(
            f"trial.{status}",
            {
                "attempt_id": attempt_id,
                "metric_count": len(metrics),
                "trial_id": trial_id,
                "usage_count": usage_count,
            },
        )

    def add_sample(
        self, sample: Sample, example: KeyedExample, body: bytes | None, failure: Failure | None = None
    ) -> None:
        row = dict(zip(_SAMPLE_FIELDS, _sample_values(sample), strict=True))
        row["metrics"] = None if sample.metrics is None else pack(sample.metrics)
        row["created_at"] = self.now
        self.rows.append((steps.insert_samples, row))
        self._add(steps.insert_examples, example=example)
        self._add(steps.insert_outputs, sample_id=sample.id, body=body, failure=_as_data(failure))

    def add_score(
        self, subject: str, key: str, metrics: Metrics | None, failure: Failure | None = None
    ) -> None:
        self._add(
            steps.insert_scores,
            study_id=self.study_id,
            subject=subject,
            key=key,
            metrics=None if metrics is None else pack(metrics),
            failure=_as_data(failure),
            created_at=self.now,
        )

    def rank_by(self, sample_id: str, metrics: Metrics, error: str | None) -> None:
        """Sets the scores that a sample is ranked by."""
        self._add(steps.update_samples, row=sample_id, metrics=pack(metrics), error=error)

    def add_usage(
        self,
        records: Iterable[UsageRecord],
        role: Role,
        trial_id: str | None = None,
        attempt_id: str | None = None,
    ) -> None:
        for record in records:
            self._add(
                steps.insert_usage,
                study_id=self.study_id,
                trial_id=trial_id,
                attempt_id=attempt_id,
                role=role.value,
                component=record.component,
                input_tokens=record.input_tokens,
                output_tokens=record.output_tokens,
                cost=record.cost,
                latency_seconds=record.latency_seconds,
                status=record.status.value,
                pricing_version=record.pricing_version,
                created_at=self.now,
            )
            if self.account is not None and record.cost:
                self._add(steps.add_spend, account=self.account, cost=record.cost)

    def commit(self, connection: Connection) -> None:
        """For a caller that is already inside a write."""
        if (error := apply(connection, [self])[0]) is not None:
            raise error

    def _add(self, step: Step, /, **row: Any) -> None:
        self.rows.append((step, row))


def apply(connection: Connection, batch: list[Changes]) -> list[LeaseLost | None]:
    overtaken = lost(connection, {changes.lease for changes in batch if changes.lease})
    rows: dict[Step, list[Row]] = defaultdict(list)
    for changes in batch:
        fenced = bool(overtaken) and changes.lease in overtaken
        for step, row in changes.rows:
            if not fenced or step in (steps.insert_usage, steps.add_spend):
                rows[step].append(row)
    if steps.insert_samples in rows and steps.update_samples in rows:
        rows[steps.update_samples] = _fold(rows[steps.insert_samples], rows[steps.update_samples])
    for step in steps.IN_ORDER:
        if rows.get(step):
            step(connection, rows[step])
    return [LeaseLost() if overtaken and changes.lease in overtaken else None for changes in batch]


def _fold(inserts: list[Row], updates: list[Row]) -> list[Row]:
    """A sample that was scored before its commit needs no UPDATE. Returns the updates that remain."""
    places = {row["id"]: place for place, row in enumerate(inserts)}
    remaining = []
    for update in updates:
        if (place := places.get(update["row"])) is None:
            remaining.append(update)
        else:
            inserts[place] = {**inserts[place], "metrics": update["metrics"], "error": update["error"]}
    return remaining


def _as_data(failure: Failure | None) -> dict[str, Any] | None:
    return None if failure is None else dataclasses.asdict(failure)
