"""Builds a study's result from the store, whether the study is finished, live or served."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import Connection

from tunarag.analysis.effects import parameter_effects
from tunarag.analysis.inert import inert_parameters
from tunarag.analysis.intervals import quiet_overflow
from tunarag.analysis.result import OptimizationResult, TrialSummary
from tunarag.analysis.standings import Standings
from tunarag.analysis.table import read_table
from tunarag.analysis.usage import PackedUsage, UsageRecords, summarize, summarize_roles
from tunarag.analysis.verdict import Confirmation
from tunarag.analysis.warnings import warnings_for
from tunarag.domain import Candidate, UsageRecord
from tunarag.records import StudyStatus, TrialStatus
from tunarag.storage import results
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.results import UsageTotal
from tunarag.storage.studies import row_of, trial_rows
from tunarag.storage.tables import studies

_FEW_RECORDS = 5000


@quiet_overflow
def load_result(
    database: Database,
    study_id: str,
    candidates: Mapping[str, Candidate] | None = None,
    *,
    detach: bool = False,
) -> OptimizationResult:
    """`candidates` are live ones, by trial id, to use in place of the stored forms.

    A large study's raw usage records are read when first asked for, which needs the database to be open.
    With `detach` they are read now. Raises `KeyError` for an unknown study.
    """
    stored = database.read(lambda connection: _Stored(connection, study_id))
    candidates = candidates or {}
    standings = Standings(stored.table, stored.details, stored.trials, stored.metrics)
    totals: dict[str | None, list[UsageTotal]] = defaultdict(list)
    for total in stored.usage:
        totals[total.trial_id].append(total)
    records = _usage_records(database, study_id, stored.usage, detach)
    trials = {}
    for row in stored.trials:
        spent = totals[row.id]
        unknown = row.sequence in stored.unpriced if stored.details else None
        trials[row.sequence] = TrialSummary(
            id=row.id,
            sequence=row.sequence,
            candidate=candidates.get(row.id) or Candidate(row.candidate),
            status=TrialStatus(row.status),
            usage=records(row.id, sum(total.records for total in spent)),
            attempts=stored.attempts.get(row.id, 0),
            cached=row.cached,
            error=row.error,
            is_defaults=bool(stored.details and stored.details.defaults_hash == row.candidate_hash),
            total_usage=summarize(spent, unpriced=unknown),
            usage_by_role=summarize_roles(spent, unpriced=unknown),
            **standings.fields(row.sequence),
        )
    unknown = bool(stored.unpriced) if stored.details else None
    best = standings.ranked[0] if standings.ranked else None
    parameters = {row.sequence: row.candidate for row in stored.trials}
    outcome = (stored.study.confirmation or {}).get("outcome")
    result = OptimizationResult(
        study_id,
        StudyStatus(stored.study.status),
        stored.study.stop_reason,
        tuple(trials.values()),
        None if best is None else trials[best],
        summarize(stored.usage, unpriced=unknown),
        usage_by_role=summarize_roles(stored.usage, unpriced=unknown),
        lead=standings.lead(),
        set_aside=standings.scoring.set_aside if stored.details else (),
        wrong_examples=() if best is None else standings.scoring.wrong_examples(best),
        parameter_effects=parameter_effects(parameters, standings.comparable),
        confirmation=outcome and Confirmation.from_data(outcome, candidates),
    )
    warnings = warnings_for(result, standings.scoring, inert_parameters(stored.table, parameters))
    return dataclasses.replace(result, warnings=tuple(warnings))


class _Stored:
    """One snapshot of a study."""

    def __init__(self, connection: Connection, study_id: str) -> None:
        self.study = row_of(connection, studies, study_id)
        self.details = StudyDetails.from_data(self.study.details) if self.study.details else None
        self.trials = [row for row in trial_rows(connection, study_id) if row.searched]
        self.metrics = results.trial_metrics(connection, study_id)
        self.attempts = results.attempt_counts(connection, study_id)
        self.usage = results.usage_totals(connection, study_id)
        self.table = read_table(results.searched_columns(connection, study_id))
        self.unpriced = self.table.unpriced
        if self.study.confirmation:
            self.unpriced |= results.unpriced_held_out(connection, study_id)


def _usage_records(
    database: Database, study_id: str, totals: Sequence[UsageTotal], detach: bool
) -> Callable[[str, int], Sequence[UsageRecord]]:
    """Gives a trial's records from its id and their number: as a tuple, unless the study has many."""
    last_id = max((total.last_id for total in totals), default=0)

    @functools.cache
    def packed() -> PackedUsage:
        return database.read(lambda c: PackedUsage(results.usage_columns(c, study_id, last_id)))

    if sum(total.records for total in totals) <= _FEW_RECORDS:
        return lambda trial_id, count: tuple(packed().records(trial_id)) if count else ()
    if detach:
        packed()
    return lambda trial_id, count: UsageRecords(packed, trial_id, count) if count else ()
