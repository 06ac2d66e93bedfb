"""A study as it stands. Its analysis is kept until the study changes."""

import functools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy import Connection

from tunarag.analysis.loading import load_result
from tunarag.analysis.result import OptimizationResult, TrialSummary
from tunarag.analysis.scoring import Scoring
from tunarag.analysis.table import read_table
from tunarag.evaluation.objective import Objective
from tunarag.records import StudyStatus
from tunarag.storage import browsing
from tunarag.storage.database import Database
from tunarag.storage.details import StudyDetails
from tunarag.storage.results import SampleColumns, chosen_columns, searched_columns, trial_columns
from tunarag.storage.studies import AnyRow, trial_rows

T = TypeVar("T")

_KEPT_STUDIES = 4


class NotFound(Exception):
    """Its argument is a sentence for the reader."""


def state_of(study: AnyRow) -> str:
    """The stored status, told apart by whether a process is at work on the study."""
    if study.owned:
        searching = not study.served_key and study.status in (StudyStatus.CREATED, StudyStatus.RUNNING)
        return "running" if searching else "confirming"
    if study.served_key:
        return "served"
    unfinished = study.status == StudyStatus.RUNNING or "lineup" in (study.confirmation or {})
    return "paused" if unfinished and study.details else str(study.status)


@dataclass
class Snapshot:
    database: Database
    row: AnyRow
    trials: dict[int, AnyRow]
    """By sequence, with those that only a confirmation ran."""
    activity: list[browsing.Activity]
    _worked_out: dict[str, Any] = field(default_factory=dict, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    @classmethod
    def read(cls, database: Database, study_id: str) -> "Snapshot":
        """Raises `KeyError` for an unknown study."""

        def query(connection: Connection) -> Snapshot:
            row = browsing.study_row(connection, study_id, database.leases.now)
            trials = {trial.sequence: trial for trial in trial_rows(connection, study_id)}
            return cls(database, row, trials, browsing.activity(connection, row))

        return database.read(query)

    @functools.cached_property
    def details(self) -> StudyDetails | None:
        return StudyDetails.from_data(self.row.details) if self.row.details else None

    @property
    def objective(self) -> Objective | None:
        return self.details.objective if self.details else None

    @property
    def state(self) -> str:
        return state_of(self.row)

    @functools.cached_property
    def defaults(self) -> AnyRow | None:
        wanted = self.details and self.details.defaults_hash
        return next((trial for trial in self.trials.values() if trial.candidate_hash == wanted), None)

    @property
    def result(self) -> OptimizationResult:
        return self._once("result", lambda: load_result(self.database, self.row.id))

    def trial(self, sequence: int) -> AnyRow:
        if sequence not in self.trials:
            raise NotFound(f"This study has no trial {sequence}.")
        return self.trials[sequence]

    def summary(self, sequence: int) -> TrialSummary | None:
        """`None` for a trial that only a confirmation ran."""
        return next((trial for trial in self.result.trials if trial.sequence == sequence), None)

    def total(self, name: str, trial: int | None = None, held_out: bool | None = None) -> int:
        """The sum of one of the counts in `activity`."""
        return sum(
            getattr(part, name)
            for part in self.activity
            if trial in (None, part.trial) and held_out in (None, part.held_out)
        )

    def scoring(self, *, held_out: bool = False) -> Scoring | None:
        """Each example's score, by the rules that rank trials. `identity` reads its examples' names."""
        if held_out:
            return self._score("held out", lambda c: chosen_columns(c, browsing.held_out_ids(c, self.row.id)))
        return self._score("search", lambda c: searched_columns(c, self.row.id))

    def scoring_of(self, trial: AnyRow) -> Scoring | None:
        """Of one trial alone, which is quick. The examples that it missed count as set aside."""
        return self._score(trial.id, lambda c: trial_columns(c, trial.id))

    def _score(self, key: str, columns: Callable[[Connection], Iterable[SampleColumns]]) -> Scoring | None:
        if (objective := self.objective) is None:
            return None

        def query(connection: Connection) -> Scoring:
            return Scoring(read_table(_named_in_full(columns(connection))), objective)

        return self._once(key, lambda: self.database.read(query))

    def _once(self, key: str, work: Callable[[], T]) -> T:
        with self._lock:  # readers who come together share the work
            if key not in self._worked_out:
                self._worked_out[key] = work()
            found: T = self._worked_out[key]
        return found


class Snapshots:
    """Those of the few studies that were opened last. Any thread may ask."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._kept: dict[str, Snapshot] = {}
        self._lock = threading.Lock()

    def of(self, study_id: str) -> Snapshot:
        try:
            fresh = Snapshot.read(self.database, study_id)
        except KeyError:
            raise NotFound("There is no such study in this database.") from None
        with self._lock:
            kept = self._kept.pop(study_id, fresh)
            self._kept[study_id] = current = kept if kept == fresh else fresh
            if len(self._kept) > _KEPT_STUDIES:
                del self._kept[next(iter(self._kept))]
        return current


def identity(scoring: Scoring, example: int) -> tuple[str, str]:
    """An example's id and key."""
    example_id, _, key = scoring.table.example_ids[example].rpartition(" ")
    return example_id, key


def _named_in_full(batches: Iterable[SampleColumns]) -> Iterable[SampleColumns]:
    """A table keeps only ids, and two benchmarks can use the same one."""
    for batch in batches:
        names = list(map(" ".join, zip(batch.example_id, batch.example_key, strict=True)))
        yield batch._replace(example_id=names)
