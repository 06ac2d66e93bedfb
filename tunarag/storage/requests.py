"""The service's requests: who may work on one, and the response that every duplicate gets."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from tunarag.domain import Candidate
from tunarag.storage import steps
from tunarag.storage.changes import Changes
from tunarag.storage.leases import Lease, Leases, chunks
from tunarag.storage.sessions import Sessions
from tunarag.storage.studies import ensure_trial
from tunarag.storage.tables import requests, samples, studies

RUNNING, DONE, PRUNED = "running", "done", "pruned"
_SWEEP_SECONDS = 60.0

_IDS: Any = bindparam("ids", expanding=True)
_known_studies = select(studies.c.id).where(studies.c.id.in_(_IDS))
_hand_over = update(samples).where(samples.c.id == bindparam("sample"))


class Verdict(Enum):
    WON = auto()
    ANSWERED = auto()
    BUSY = auto()
    """Another process holds the lease."""
    CONFLICT = auto()
    PRUNED = auto()
    STUDY_GONE = auto()


@dataclass(slots=True)
class Claim:
    """A bid for a request, and what to write in the same commit if it wins."""

    key: str
    payload_hash: str
    study_ids: Sequence[str]
    """The request is filed under the first."""
    execution_id: str | None = None
    """Only an execute has one, and with it a session."""
    session_id: str | None = None
    new_trials: Mapping[str, Candidate] = field(default_factory=dict)
    """By study."""
    answer: Callable[[str | None], bytes] | None = None
    """Gives the response for a session, when no call is needed. A new request is then done in one commit."""
    handed_over: Sequence[str] = ()
    """The samples, run ahead, that `answer` holds."""


@dataclass(slots=True)
class Claimed:
    verdict: Verdict
    response: bytes = b""
    lease: Lease | None = None
    new: bool = False
    """False when an earlier holder may have stored some of the work."""
    execution_id: str | None = None
    session_id: str | None = None
    trial_ids: Mapping[str, str] = field(default_factory=dict)


class Requests:
    """`claim` and `are_held` take many at once, for `Database.awrite_together` and `aread_together`."""

    def __init__(self, leases: Leases, sessions: Sessions) -> None:
        self._leases = leases
        self._sessions = sessions
        self._swept_at = float("-inf")
        named = requests.c.id.in_(_IDS)
        self._find = select(requests).where(named)
        self._held = select(requests.c.id).where(
            named, requests.c.status == RUNNING, requests.c.lease_expires_at > leases.now
        )
        self._insert = insert(requests).values(fence=1, lease_expires_at=leases.expiry)

    def claim(self, connection: Connection, claims: list[Claim]) -> list[Claimed]:
        found = {row.id: row for row in connection.execute(self._find, {"ids": [c.key for c in claims]})}
        wanted = list({study_id for claim in claims for study_id in claim.study_ids})
        known = set(connection.scalars(_known_studies, {"ids": wanted}))
        fresh: set[str] = set()
        results = []
        for claim in claims:
            if claim.key in fresh:
                result = Claimed(Verdict.BUSY)
            elif (row := found.get(claim.key)) is not None and (settled := _settled(claim, row)):
                result = settled
            elif not known.issuperset(claim.study_ids):
                result = Claimed(Verdict.STUDY_GONE)
            elif row is not None:
                result = self._take_over(connection, claim, row.execution_id)
            else:
                fresh.add(claim.key)
                result = Claimed(Verdict.WON, b"", Lease(requests, claim.key, 1), True, claim.execution_id)
            results.append(result)
        won = [pair for pair in zip(claims, results, strict=True) if pair[1].verdict is Verdict.WON]
        self._equip(connection, won)
        if new := [_new_row(connection, claim, result) for claim, result in won if result.new]:
            connection.execute(self._insert, new)
        return results

    def are_held(self, connection: Connection, keys: list[str]) -> list[bool]:
        held = {key for some in chunks(keys) for key in connection.scalars(self._held, {"ids": some})}
        return [key in held for key in keys]

    def _take_over(self, connection: Connection, claim: Claim, execution_id: str | None) -> Claimed:
        lease = self._leases.claim(connection, requests, claim.key)
        if lease is None:
            return Claimed(Verdict.BUSY)
        steps.update_requests(connection, [{"row": claim.key, "study_id": claim.study_ids[0]}])
        return Claimed(Verdict.WON, lease=lease, execution_id=execution_id)

    def _equip(self, connection: Connection, won: list[tuple[Claim, Claimed]]) -> None:
        executes = [pair for pair in won if pair[0].execution_id]
        issued = self._sessions.renew_or_issue(connection, [claim.session_id for claim, _ in executes])
        for (claim, result), session_id in zip(executes, issued, strict=True):
            result.session_id = session_id
            result.trial_ids = {
                study_id: ensure_trial(connection, study_id, candidate)
                for study_id, candidate in claim.new_trials.items()
            }
        if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
            self._sessions.sweep(connection)
            self._swept_at = time.monotonic()


def finish_request(changes: Changes, key: str, response: bytes) -> None:
    changes.rows.append((steps.update_requests, {"row": key, "status": DONE, "response": response}))


def hand_over(changes: Changes, sample_id: str, key: str, position: int) -> None:
    """Gives a request a sample that was run ahead and is already on disk."""
    changes.rows.append((steps.update_samples, {"row": sample_id, "request_key": key, "position": position}))


def _settled(claim: Claim, row: Any) -> Claimed | None:
    if row.payload_hash != claim.payload_hash:
        return Claimed(Verdict.CONFLICT)
    if row.response is not None:
        return Claimed(Verdict.ANSWERED, row.response)
    return None if row.status == RUNNING else Claimed(Verdict.PRUNED)


def _new_row(connection: Connection, claim: Claim, result: Claimed) -> dict[str, Any]:
    if claim.answer:
        result.verdict, result.lease = Verdict.ANSWERED, None
        result.response = claim.answer(result.session_id)
    if claim.handed_over:
        connection.execute(
            _hand_over,
            [
                {"sample": sample_id, "request_key": claim.key, "position": position}
                for position, sample_id in enumerate(claim.handed_over)
            ],
        )
    return {
        "id": claim.key,
        "study_id": claim.study_ids[0],
        "payload_hash": claim.payload_hash,
        "execution_id": claim.execution_id,
        "status": DONE if claim.answer else RUNNING,
        "response": result.response or None,
        "created_at": time.time(),
    }
