"""How a tuning run divides its examples and its budget between the search and the confirmation."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tunarag.checks import require_integer, require_positive
from tunarag.datasets.dataset import InMemoryDataset
from tunarag.datasets.example import DatasetSplit
from tunarag.datasets.keyed import KeyedExample, load_examples
from tunarag.engine.held_out import question_key
from tunarag.engine.lineup import FEWEST_EXAMPLES, confirmation_samples
from tunarag.errors import ConfigurationError, DatasetError
from tunarag.stopping import CostBudget, MaxSamples, StopCondition, TimeBudget
from tunarag.threads import in_thread
from tunarag.tunable import Tunable

DEFAULT_SAMPLES = 1000
FEWEST_TO_HOLD_OUT = 30
_MOST_HELD_OUT = 1000
_ONE_IN = 3  # of the questions, and at most of the budget, go to the confirmation


@dataclass(frozen=True, slots=True)
class Plan:
    """What a run was asked for. A study keeps it in its notes, so that it can be resumed from its id."""

    benchmark: str
    seed: int
    max_samples: int | None
    max_cost: float | None
    max_seconds: float | None

    def __post_init__(self) -> None:
        try:
            require_integer("seed", self.seed, at_least=0)
            if self.max_samples is not None:
                require_integer("max_samples", self.max_samples, at_least=1)
            for name in ("max_cost", "max_seconds"):
                if getattr(self, name) is not None:
                    require_positive(name, getattr(self, name))
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        if self.max_samples is None and self.max_cost is None and self.max_seconds is None:
            object.__setattr__(self, "max_samples", DEFAULT_SAMPLES)


@dataclass(frozen=True, slots=True)
class Allotment:
    searched: InMemoryDataset[KeyedExample]
    held_out: InMemoryDataset[KeyedExample] | None
    search_limits: tuple[StopCondition, ...]
    search_share: float
    """The search's expected part of the whole run, from 0 to 1."""
    obstacle: str | None
    """Why there can be no confirmation."""


def benchmark_of(tunable: Tunable, wanted: str | None) -> str:
    names = list(tunable.datasets)
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is None or wanted not in names:
        problem = "has several datasets" if wanted is None else f"has no dataset {wanted!r}"
        raise ConfigurationError(
            f"tunable {tunable.id!r} {problem}; name one as the benchmark: {', '.join(names)}"
        )
    return wanted


async def allot(tunable: Tunable, plan: Plan) -> Allotment:
    dataset = tunable.datasets[benchmark_of(tunable, plan.benchmark)]
    searched, held_out = await in_thread(_divide, await load_examples(dataset), plan.seed)
    has_defaults = tunable.defaults is not None
    reserve = confirmation_samples(len(held_out), has_defaults=has_defaults)
    if plan.max_samples is not None:
        reserve = min(reserve, plan.max_samples // _ONE_IN)
    fewest = confirmation_samples(FEWEST_EXAMPLES, has_defaults=has_defaults)
    obstacle = None
    if len(held_out) < FEWEST_EXAMPLES:
        obstacle = (
            f"too few examples are held out. That takes a dataset of {FEWEST_TO_HOLD_OUT} different "
            'questions, or some with the split "test"'
        )
    elif reserve < fewest:
        obstacle = f"that takes a budget of at least {fewest * _ONE_IN} samples"
    share = 1.0 if obstacle else 1 - 1 / _ONE_IN
    limits: list[StopCondition] = [] if plan.max_cost is None else [CostBudget(plan.max_cost * share)]
    limits += [] if plan.max_seconds is None else [TimeBudget(plan.max_seconds * share)]
    if plan.max_samples is not None:
        samples = plan.max_samples - (0 if obstacle else reserve)
        limits.append(MaxSamples(samples))
        share = samples / plan.max_samples
    return Allotment(
        InMemoryDataset(tuple(searched), dataset.version),
        InMemoryDataset(tuple(held_out), dataset.version) if held_out else None,
        tuple(limits),
        share,
        obstacle,
    )


def _divide(examples: Sequence[KeyedExample], seed: int) -> tuple[list[KeyedExample], list[KeyedExample]]:
    """By the dataset's own splits, or else by a hash of each question, so that its repeats stay together."""
    held = [example.split is not DatasetSplit.OPTIMIZE for example in examples]
    if all(held):
        raise DatasetError('there is nothing to search on: no example has the split "optimize"')
    if not any(held):
        draws = [hashlib.sha256(b"%d/%b" % (seed, question_key(e.content()))).digest() for e in examples]
        questions = sorted(set(draws))
        if len(questions) >= FEWEST_TO_HOLD_OUT:
            cut = questions[min(len(questions) // _ONE_IN, _MOST_HELD_OUT)]
            held = [draw < cut for draw in draws]
    pairs = list(zip(examples, held, strict=True))
    return [example for example, out in pairs if not out], [example for example, out in pairs if out]
