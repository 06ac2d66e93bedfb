"""Trials example by example, scored by the rules that rank them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tunarag.analysis.intervals import Floats, Interval
from tunarag.analysis.scoring import Scoring, shared
from tunarag.analysis.table import Indexes
from tunarag.storage.browsing import samples_on
from tunarag_service.dashboard.content import Shown
from tunarag_service.dashboard.snapshots import Snapshot, identity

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
