"""What the store says about studies, trials and attempts."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tunarag.domain import UsageRecord


class StudyStatus(StrEnum):
    CREATED = "created"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class TrialStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ABANDONED = "abandoned"
    CANCELLED = "cancelled"


class AttemptStatus(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ABANDONED = "abandoned"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class StudyRecord:
    id: str
    name: str
    config_hash: str
    status: StudyStatus
    created_at: str
    updated_at: str


@dataclass(frozen=True, slots=True)
class TrialRecord:
    id: str
    study_id: str
    sequence: int
    candidate_hash: str
    candidate_json: str
    status: TrialStatus
    error: str | None
    created_at: str
    updated_at: str


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    id: str
    trial_id: str
    number: int
    status: AttemptStatus
    started_at: float
    lease_expires_at: float
    finished_at: float | None
    error: str | None


@dataclass(frozen=True, slots=True)
class PersistedUsageRecord:
    id: str
    trial_id: str
    attempt_id: str | None
    usage: UsageRecord
    created_at: str


@dataclass(frozen=True, slots=True)
class StudyEvent:
    study_id: str
    sequence: int
    type: str
    payload: Mapping[str, Any]
    created_at: str
