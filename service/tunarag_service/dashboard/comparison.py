"""Trials example by example, scored by the rules that rank them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tunarag.analysis.intervals import Floats, Interval
from tunarag.analysis.scoring import Scoring, shared
from tunarag.analysis.table import Indexes
from tunarag.storage.browsing import samples_on
from tunarag_service.dashboard.content import Shown
from tunarag_service.dashboard.snapshots import NotFound, Snapshot, identity

Identity = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Comparison:
    """The second trial against the first, on the examples that both ran. The largest change is first."""

    scoring: Scoring
    examples: Indexes
    changes: Floats
    difference: Interval | None

    @classmethod
    def of(cls, scoring: Scoring | None, first: int, second: int) -> Self | None:
        """`None` when they share no example."""
        if not scoring or not (before := scoring.scores(first)) or not (after := scoring.scores(second)):
            return None
        theirs, mine = shared(before.examples, after.examples)
        if not len(mine):
            return None
        changes = (after.by_term[:, mine] - before.by_term[:, theirs]).sum(axis=0).round(12)
        order = np.argsort(-np.abs(changes), kind="stable")
        return cls(scoring, after.examples[mine][order], changes[order], scoring.difference(after, before))

    def groups(self) -> dict[str, Indexes]:
        """Places in `examples`, by how the score changed."""
        signs = {"better": 1, "worse": -1, "same": 0}
        by_sign = {name: np.flatnonzero(np.sign(self.changes) == sign) for name, sign in signs.items()}
        return {"all": np.arange(len(self.changes)), **by_sign}

    def identities(self, places: Indexes) -> list[Identity]:
        return [identity(self.scoring, example) for example in self.examples[places].tolist()]


def both_ran(study: Snapshot, pair: Sequence[int], *, held_out: bool) -> bool:
    return all(study.total("samples", trial, held_out) for trial in pair)


def complete_pair(study: Snapshot, chosen: Sequence[int], *, prefer_held_out: bool) -> tuple[int, int]:
    """A trial and its baseline. Left open, they are the best trial and the defaults.

    Trials can run different examples, so a baseline that shares none gives way to the next best that does.
    """
    if len(chosen) >= 2:
        return chosen[0], chosen[1]
    if len(study.trials) < 2:
        raise NotFound("A comparison needs two trials, and this study has fewer.")
    ranked = [trial.sequence for trial in study.result.ranked_trials if trial.sequence in study.trials]
    defaults = [study.defaults.sequence] if study.defaults else []
    subject, *others = dict.fromkeys([*chosen, *ranked[:1], *defaults, *ranked, *study.trials])

    def comparable(other: int) -> bool:
        if prefer_held_out and both_ran(study, (subject, other), held_out=True):
            return True
        return Comparison.of(study.scoring(), other, subject) is not None

    return subject, next(filter(comparable, others), others[0])


def worst_first(scoring: Scoring, trial: int) -> Indexes:
    """A trial's examples. Those without a score come first."""
    ran = scoring.table.example[scoring.table.cells.get(trial, slice(0))]
    if (scores := scoring.scores(trial)) is None:
        return ran
    scored = scores.examples[np.argsort(scores.by_term.sum(axis=0), kind="stable")]
    return np.concatenate([np.setdiff1d(ran, scored), scored])


def latest_on(
    study: Snapshot, trial: int, examples: list[Identity], *, held_out: bool = False
) -> list[Shown]:
    """The last sample of each example, preferring one that is scored or failed."""
    trial_id, ids = study.trial(trial).id, [example_id for example_id, _ in examples]
    rows = study.database.read(lambda connection: samples_on(connection, trial_id, ids, held_out=held_out))
    rows.sort(key=lambda row: row.failed or row.metrics is not None)
    found = {(row.example_id, row.example_key): row for row in rows}
    return [Shown.of(found[example], study.objective) for example in examples]
