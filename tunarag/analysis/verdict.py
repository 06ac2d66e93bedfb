"""What held-out examples say about the finalists."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from tunarag.analysis.intervals import Interval, critical_value, quiet_overflow
from tunarag.analysis.ranking import broken_limit, too_many_misses
from tunarag.analysis.scoring import Scoring
from tunarag.domain import Candidate

_POWER = 0.8


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    NOT_DISTINGUISHABLE = "not_distinguishable"


@dataclass(frozen=True, slots=True)
class Contestant:
    """A candidate on the held-out examples. The baseline has no difference and no verdict."""

    trial_id: str
    sequence: int
    candidate: Candidate
    score: Interval | None = None
    intervals: Mapping[str, Interval] = dataclasses.field(default_factory=dict)
    misses: int = 0
    difference: Interval | None = None
    """Its score less the baseline's, with an interval that is widened for the number of finalists."""
    verdict: Verdict | None = None
    examples_needed: int | None = None
    """Roughly how many held-out examples would tell, if the difference is as large as it seems."""
    problem: str | None = None
    """The limit that it broke, or the misses that it had too many of."""


@dataclass(frozen=True, slots=True)
class Confirmation:
    """The finalists, in the search's order, against the defaults or else against the runner-up."""

    against_defaults: bool
    baseline: Contestant
    finalists: tuple[Contestant, ...]
    alpha: float
    min_effect: float
    """The gain in the objective that a finalist must prove."""
    set_aside: tuple[str, ...] = ()
    stop_reason: str | None = None
    """The cap that ended it before every planned example had run."""

    @property
    def challenger(self) -> Contestant:
        """The finalist with the best verdict, and then with the largest difference."""
        order = [Verdict.WORSE, Verdict.NOT_DISTINGUISHABLE, Verdict.BETTER, None]

        def merit(finalist: Contestant) -> tuple[int, bool, float]:
            gain = finalist.difference.mean if finalist.difference else -math.inf
            return order.index(finalist.verdict), finalist.problem is None, gain

        return max(self.finalists, key=merit)

    @property
    def verdict(self) -> Verdict:
        """Better if any finalist is, and worse if all are."""
        return self.challenger.verdict or Verdict.NOT_DISTINGUISHABLE

    @property
    def difference(self) -> Interval | None:
        return self.challenger.difference

    @property
    def examples(self) -> int:
        return self.difference.examples if self.difference else 0

    @property
    def examples_needed(self) -> int | None:
        return self.challenger.examples_needed

    @property
    def winner(self) -> Contestant | None:
        """The contestant that is proved best: a finalist, the baseline, or none."""
        if self.verdict is Verdict.WORSE and self.baseline.problem is None:
            return self.baseline
        return self.challenger if self.verdict is Verdict.BETTER else None

    @property
    def summary(self) -> str:
        finalist, gap = self.challenger, self.difference
        rival = "the defaults" if self.against_defaults else f"the runner-up, trial {self.baseline.sequence}"
        relation = "cannot replace" if finalist.problem else _RELATIONS[self.verdict]
        text = f"Trial {finalist.sequence} {relation} {rival}"
        if gap and gap.low is not None:
            text += (
                f": {gap.mean:+.3g} ({(1 - self.alpha) * 100:g}% interval {gap.low:+.3g} to {gap.high:+.3g})"
                f" on {gap.examples} held-out examples"
            )
        sentences = [text]
        if finalist.problem:
            sentences.append(f"It falls short: {finalist.problem}")
        if self.baseline.problem:
            sentences.append(f"The baseline falls short: {self.baseline.problem}")
        if self.min_effect and self.verdict is Verdict.NOT_DISTINGUISHABLE:
            sentences.append(f"It has to prove a gain of more than {self.min_effect:.3g}")
        if finalist.examples_needed:
            sentences.append(f"About {finalist.examples_needed:,} held-out examples would tell")
        if self.stop_reason:
            sentences.append(f"It stopped early, at {self.stop_reason}")
        if not self.against_defaults:
            sentences.append("No defaults were given to compare with")
        return ". ".join(sentences) + "."

    def as_data(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any], candidates: Mapping[str, Candidate]) -> Self:
        """`candidates` holds live ones, by trial id, to use in place of the stored forms."""

        def contestant(row: Mapping[str, Any]) -> Contestant:
            typed = {
                "candidate": candidates.get(row["trial_id"]) or Candidate(**row["candidate"]),
                "intervals": {name: Interval(**found) for name, found in row["intervals"].items()},
                "verdict": row["verdict"] and Verdict(row["verdict"]),
                **{name: row[name] and Interval(**row[name]) for name in ("score", "difference")},
            }
            return Contestant(**{**row, **typed})

        typed = {
            "baseline": contestant(data["baseline"]),
            "finalists": tuple(map(contestant, data["finalists"])),
            "set_aside": tuple(data["set_aside"]),
        }
        return cls(**{**data, **typed})


_RELATIONS = {
    Verdict.BETTER: "is better than",
    Verdict.WORSE: "is worse than",
    Verdict.NOT_DISTINGUISHABLE: "is not distinguishable from",
}


@quiet_overflow
def decide(
    scoring: Scoring,
    contestants: Sequence[Contestant],
    *,
    against_defaults: bool,
    alpha: float,
    min_effect: float,
    max_miss_rate: float,
    stop_reason: str | None = None,
) -> Confirmation:
    """The first contestant is the baseline. `alpha` is shared equally among the others."""
    baseline, *finalists = contestants
    scores = {entry.sequence: scoring.scores(entry.sequence) for entry in contestants}
    each = alpha / len(finalists)

    def measured(entry: Contestant) -> Contestant:
        found, intervals = scores[entry.sequence], scoring.intervals(entry.sequence)
        if found is None:
            return dataclasses.replace(entry, problem="it has no held-out score")
        problem = too_many_misses(found, max_miss_rate) or broken_limit(scoring.objective.limits, intervals)
        return dataclasses.replace(
            entry, score=found.score, intervals=intervals, misses=found.misses, problem=problem
        )

    def compared(entry: Contestant) -> Contestant:
        mine, theirs = scores[entry.sequence], scores[baseline.sequence]
        gap = scoring.difference(mine, theirs, each) if mine and theirs else None
        verdict, needed = Verdict.NOT_DISTINGUISHABLE, None
        if gap and gap.low is not None and gap.high is not None:
            if gap.high < 0:
                verdict = Verdict.WORSE
            elif entry.problem is None and gap.low > min_effect:
                verdict = Verdict.BETTER
            elif entry.problem is None:
                needed = _examples_needed(gap, (gap.high - gap.low) / 2, each, min_effect)
        return dataclasses.replace(entry, difference=gap, verdict=verdict, examples_needed=needed)

    judged = tuple(compared(measured(entry)) for entry in finalists)
    return Confirmation(
        against_defaults, measured(baseline), judged, alpha, min_effect, scoring.set_aside, stop_reason
    )


def _examples_needed(gap: Interval, half_width: float, alpha: float, min_effect: float) -> int | None:
    """For four chances in five of a verdict. `None` when the difference is too small to earn one."""
    margin = max(gap.mean - min_effect, -gap.mean)
    if margin <= half_width * 1e-6:
        return None
    error = half_width / critical_value(alpha, gap.examples - 1)
    reach = critical_value(alpha) + critical_value(2 * (1 - _POWER))
    needed = max(gap.examples * (reach * error / margin) ** 2, gap.examples + 1, math.log2(2 / alpha))
    unit = 10 ** max(int(math.log10(needed)) - 1, 0)  # two digits are as many as it deserves
    return int(math.ceil(needed / unit) * unit)
