"""The schema. A change here needs a migration, and a new `REVISION` in `schema.py`.

Times are seconds since the epoch, costs are US dollars, and NULL is unknown.
"""

import json
import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_ESCAPED = "\x01"
_needs_escape = re.compile("[\x00\x01\ud800-\udfff]").search


class Json(TypeDecorator[Any]):
    """JSON as ASCII text, since PostgreSQL's own types refuse NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else _encode(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


class Id(TypeDecorator[str]):
    """A key that we made. A caller may look up any text, also text that a driver would refuse."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return _ESCAPED + _encode(value) if value and _needs_escape(value) else value


class UserText(Id):
    """Comes back as it was given, with NUL and lone surrogates."""

    cache_ok = True

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return json.loads(value[1:]) if value and value[0] == _ESCAPED else value


metadata = MetaData()
_Serial = BigInteger().with_variant(Integer, "sqlite")


def _required(name: str, kind: Any, *rest: Any) -> Column[Any]:
    return Column(name, kind, *rest, nullable=False)


def _parent(name: str, target: str, **options: Any) -> Column[str]:
    return Column(name, Id, ForeignKey(target, ondelete="CASCADE"), nullable=False, **options)


def _lease() -> tuple[Column[Any], ...]:
    """Each claim raises `fence` by one. The row is free once `lease_expires_at` has passed."""
    return _required("fence", Integer), _required("lease_expires_at", Double)


def _sparse_index(table: Table, name: str) -> None:
    filled = table.c[name].is_not(None)
    Index(f"ix_{table.name}_{name}", table.c[name], sqlite_where=filled, postgresql_where=filled)


studies = Table(
    "studies",
    metadata,
    Column("id", Id, primary_key=True),
    _required("name", UserText),
    _required("config_hash", Text),
    _required("status", Text),
    Column("served_key", Text, unique=True),  # a tunable at one fingerprint and dataset version
    Column("parent_id", Text),  # the study that this one is a fork of
    Column("details", Json),
    Column("stop_reason", Text),
    _required("elapsed_seconds", Double),
    Column("confirmation", Json),
    _required("created_at", Double),
    _required("updated_at", Double),
    *_lease(),
)

events = Table(
    "events",
    metadata,
    _parent("study_id", "studies.id", primary_key=True),
    Column("sequence", Integer, primary_key=True, autoincrement=False),
    _required("type", UserText),
    _required("payload", Json),
    _required("created_at", Double),
)

trials = Table(
    "trials",
    metadata,
    Column("id", Id, primary_key=True),
    _parent("study_id", "studies.id"),
    _required("sequence", Integer),
    _required("candidate_hash", Text),
    _required("candidate", Json),
    _required("status", Text),
    Column("error", UserText),
    _required("cached", Boolean),
    _required("searched", Boolean),  # false for a trial that exists only to be confirmed against
    Column("estimate", Double),  # a sample strategy's belief about the true mean objective
    Column("estimate_error", Double),
    _required("created_at", Double),
    _required("updated_at", Double),
    UniqueConstraint("study_id", "sequence", name="uq_trials_sequence"),
    UniqueConstraint("study_id", "candidate_hash", name="uq_trials_candidate"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Id, primary_key=True),
    _parent("trial_id", "trials.id"),
    _required("number", Integer),
    _required("status", Text),
    _required("started_at", Double),
    _required("lease_expires_at", Double),
    Column("finished_at", Double),
    Column("error", UserText),
    UniqueConstraint("trial_id", "number", name="uq_attempts_number"),
)

metrics = Table(
    "metrics",
    metadata,
    _parent("trial_id", "trials.id", primary_key=True),
    Column("name", UserText, primary_key=True),
    Column("value", Double),
    _required("status", Text),
    _required("coverage", Double),
)

examples = Table(
    "examples",
    metadata,
    Column("key", Text, primary_key=True),
    _required("content", Json),
)

samples = Table(
    "samples",
    metadata,
    Column("id", Id, primary_key=True),  # the service's output_id
    _parent("trial_id", "trials.id"),
    _required("example_id", UserText),
    _required("example_key", Text),
    _required("repeat", Integer),
    _required("held_out", Boolean),  # run for confirmation, and never ranked
    _required("failed", Boolean),  # the pipeline gave no output
    _required("reused", Boolean),  # paid for earlier; the numbers below are still the original call's
    Column("error", UserText),  # stage and exception type of the run or of a default scoring; no content
    Column("latency_seconds", Double),
    Column("cost", Double),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("output_digest", Text),  # NULL when the output could not be stored
    Column("metrics", Json),  # the default scores, packed; NULL until all of them have run
    Column("reuse_key", Text),
    Column("request_key", Text),
    Column("position", Integer),  # in the request's batch
    _required("created_at", Double),
    UniqueConstraint("trial_id", "example_id", "example_key", "repeat", name="uq_samples_repeat"),
)
_sparse_index(samples, "reuse_key")
_sparse_index(samples, "request_key")

outputs = Table(
    "outputs",
    metadata,
    _parent("sample_id", "samples.id", primary_key=True),
    Column("body", LargeBinary),
    Column("failure", Json),  # the redacted message and traceback
)

scores = Table(
    "scores",
    metadata,
    Column("id", _Serial, primary_key=True),
    _required("study_id", Text),
    _required("subject", Id),  # a sample's id, or a key for an output that came inline
    _required("key", Text),  # the evaluator, its kwargs and the target
    Column("metrics", Json),  # NULL when the scoring failed
    Column("failure", Json),
    _required("created_at", Double),
    Index("ix_scores_subject", "subject"),
)

usage = Table(
    "usage",
    metadata,
    Column("id", _Serial, primary_key=True),
    _parent("study_id", "studies.id"),
    Column("trial_id", Text),
    Column("attempt_id", Text),
    _required("role", Text),
    _required("component", UserText),
    Column("input_tokens", BigInteger),
    Column("output_tokens", BigInteger),
    Column("cost", Double),
    Column("latency_seconds", Double),
    _required("status", Text),
    Column("pricing_version", UserText),
    _required("created_at", Double),
    Index("ix_usage_trial", "study_id", "trial_id", "role", "status"),  # totals then need no sort
)

# Running totals for the service's spend cap. They outlive the studies that they were spent on.
spend = Table(
    "spend",
    metadata,
    Column("account", UserText, primary_key=True),
    _required("cost", Double),
)

requests = Table(
    "requests",
    metadata,
    Column("id", Id, primary_key=True),  # a digest of the endpoint and the caller's request_id
    _required("study_id", Text),
    _required("payload_hash", Text),
    Column("execution_id", Id),
    _required("status", Text),
    Column("response", LargeBinary),
    _required("created_at", Double),
    *_lease(),
)
_sparse_index(requests, "execution_id")

sessions = Table(
    "sessions",
    metadata,
    Column("id", Id, primary_key=True),
    _required("expires_at", Double),
    Index("ix_sessions_expires_at", "expires_at"),
)

cache_entries = Table(
    "cache",
    metadata,
    Column("namespace", UserText, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("format_version", Integer, primary_key=True, autoincrement=False),
    _required("payload", LargeBinary),
    _required("checksum", Text),
    _required("privacy", Text),
    _required("created_at", Double),
    Column("expires_at", Double),
    Column("quarantine_reason", Text),
)

# Each process's last commit to a server, which tells it whether one that was cut off went through.
writers = Table(
    "writers",
    metadata,
    Column("id", Id, primary_key=True),
    _required("commit_id", Text),
    _required("committed_at", Double),
)

# One row, which a health check writes to prove that the store takes writes.
version = Table(
    "tunarag_version",
    metadata,
    Column("version_num", Text, primary_key=True),
    Column("checked_at", Double),
)
