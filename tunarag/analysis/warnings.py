"""What a reader should know before trusting a result. These texts hold ids and numbers, never content."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tunarag.analysis.result import OptimizationResult
from tunarag.analysis.scoring import Scoring
from tunarag.evaluation.objective import USAGE_METRICS

_SHOWN = 5


class LikelyMistake(str):
    """A warning about the program itself, and not about how its samples went."""


def warnings_for(result: OptimizationResult, scoring: Scoring, inert: Mapping[str, int]) -> Iterator[str]:
    best, errors = result.best_trial, scoring.table.errors
    cause = f" The most common error: {_commonest(errors)}." if errors else ""
    if best is None:
        yield f"There is no winner: {_why_no_winner(result, scoring)}.{cause}"
    else:
        if result.set_aside:
            yield f"Set aside, as no candidate could score them: examples {_some(result.set_aside)}.{cause}"
        if missing := [str(t.sequence) for t in result.trials if t.misses and t.score is None]:
            yield f"Not ranked, for missing too many examples or failing: trials {_some(missing)}.{cause}"
        if errors and not (result.set_aside or missing):
            yield f"Some samples or scorings failed.{cause}"
    for name, pairs in inert.items():
        yield LikelyMistake(
            f"The parameter {name!r} seems to do nothing: its values gave identical outputs in all {pairs} "
            "comparisons. Check that the pipeline reads it under this name."
        )
    if best and (confirmation := result.confirmation):
        entries = confirmation.baseline, *confirmation.finalists
        own = next((entry for entry in entries if entry.trial_id == best.id), None)
        if own is None:
            yield f"The best trial, {best.sequence}, took the lead after the confirmation, and was not in it."
        elif confirmation.winner and confirmation.winner.trial_id != best.id and own.verdict != "better":
            yield f"Held-out examples overrule the search's winner. {confirmation.summary}"


def _why_no_winner(result: OptimizationResult, scoring: Scoring) -> str:
    table = scoring.table
    if not result.trials:
        return "no trial has run"
    absent = [term.metric for term in scoring.objective.terms if np.isnan(table.column(term.metric)).all()]
    if absent and table.reported:
        if absent[0] in table.reported:
            return f"the objective's metric {absent[0]!r} was unavailable on every sample"
        if absent[0] in USAGE_METRICS:
            return f"the objective needs {absent[0]!r}, which is unknown for every sample"
        return f"no evaluator gave the objective's metric {absent[0]!r}, only {_some(sorted(table.reported))}"
    reasons = [f"trial {trial.sequence}: {trial.unranked_reason}" for trial in result.trials]
    return f"no trial can be ranked ({_some(reasons, '; ')})"


def _commonest(errors: Counter[str]) -> str:
    error = min(errors, key=lambda error: (-errors[error], error))
    return f"{error} ({errors[error]} of the samples)"


def _some(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return separator.join(items[:_SHOWN]) + more
