"""Who meets whom in a confirmation, and on which examples. It is fixed before the first call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from tunarag.analysis.loading import load_result
from tunarag.candidates import candidate_key
from tunarag.datasets.keyed import KeyedExample
from tunarag.domain import Candidate
from tunarag.engine.held_out import unseen_examples
from tunarag.errors import BudgetError, ConfigurationError, DatasetError
from tunarag.storage.database import Database
from tunarag.storage.results import family_examples, usage_totals
from tunarag.storage.studies import AnyRow, ensure_trial, find_trial

STAGE = "confirmation"
FINALISTS = 2
FEWEST_EXAMPLES = 2
_MOST_EXAMPLES = 1000


@dataclass(frozen=True, slots=True)
class Lineup:
    trial_ids: list[str]
    """The baseline, and then the finalists in the search's order."""
    example_keys: list[str]
    defaults_hash: str | None
    cost_before: float
    """What the search spent on these trials."""

    @property
    def samples(self) -> int:
        return len(self.trial_ids) * len(self.example_keys)


def confirmation_samples(held_out: int, *, has_defaults: bool, finalists: int = FINALISTS) -> int:
    """The most samples that a confirmation with no `max_samples` runs, given this many held-out examples."""
    return min(held_out, _MOST_EXAMPLES) * (finalists + 1 if has_defaults else 2)


def draw_up(
    database: Database,
    study: AnyRow,
    datasets: Sequence[Sequence[KeyedExample]],
    defaults: Candidate | None,
    finalists: int,
    max_samples: int | None,
) -> Lineup:
    """Blocks. Adds a trial for defaults that the search never tried."""
    defaults_hash = candidate_key(defaults) if defaults else None
    in_use = database.read(lambda c: find_trial(c, study.id, defaults_hash)) if defaults_hash else None
    result = load_result(database, study.id)
    rivals = [trial.id for trial in result.ranked_trials if trial.id != in_use][
        : finalists if defaults else 2
    ]
    if result.best_trial is None:
        raise ConfigurationError(
            f"study {study.id} has nothing to confirm. {result.warnings[0]}", stage=STAGE
        )
    if len(rivals) < (1 if defaults else 2):
        lacking = "and that is the defaults" if defaults else "and there are no defaults to compare it with"
        raise ConfigurationError(f"study {study.id} has only one ranked trial, {lacking}", stage=STAGE)
    contestants = len(rivals) + bool(defaults)
    limit = _MOST_EXAMPLES if max_samples is None else max_samples // contestants
    if limit < FEWEST_EXAMPLES:
        raise BudgetError(
            f"a confirmation of {contestants} candidates needs at least {contestants * FEWEST_EXAMPLES} "
            f"samples, and max_samples is {max_samples}",
            stage=STAGE,
        )
    examples = database.read(lambda c: unseen_examples(datasets, family_examples(c, study.id), limit))
    if len(examples) < FEWEST_EXAMPLES:
        raise DatasetError(
            f"a confirmation needs held-out examples, whose questions study {study.id} and its forks never "
            f"ran, and the dataset has {'only one' if examples else 'none'}. Add new ones with the split "
            '"test". For the next study, hold some out first: dataset = dataset.with_splits(), and search on '
            'dataset.select("optimize")'
        )
    if defaults:
        baseline = database.write(lambda c: ensure_trial(c, study.id, defaults, searched=False))
    else:
        baseline = rivals.pop()
    trial_ids = [baseline, *rivals]
    cost = database.read(lambda connection: cost_of(connection, study.id, trial_ids))
    return Lineup(trial_ids, [example.key for example in examples], defaults_hash, cost)


def cost_of(connection: Connection, study_id: str, trial_ids: Sequence[str]) -> float:
    return math.fsum(t.cost for t in usage_totals(connection, study_id) if t.trial_id in trial_ids)
