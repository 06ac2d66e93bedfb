"""Spaces and drivers for the tests of search strategies."""

from tunarag import Categorical, IntegerRange, MetricValue, Param, SearchSpace, When
from tunarag.contracts import SearchExhausted
from tunarag.evaluation.objective import OBJECTIVE_METRIC


class Even:
    """A user's own parameter, whose values cannot be listed."""

    def __init__(self, maximum):
        self.maximum = maximum

    def sample(self, generator):
        return generator.randrange(0, self.maximum + 1, 2)

    def accepts(self, value):
        return 0 <= value <= self.maximum and value % 2 == 0

    def describe(self):
        return {"type": "integer", "maximum": self.maximum, "multiple_of": 2}


def constrained_space():
    return SearchSpace(
        {"low": IntegerRange(1, 5), "high": IntegerRange(1, 5), "style": Categorical(("a", "b"))},
        constraints=[Param("low") < Param("high"), When(Param("style") == "b", then=Param("low") == 1)],
    )


CONSTRAINED_POINTS = sorted(
    (low, high, style)
    for low in range(1, 6)
    for high in range(low + 1, 6)
    for style in "ab"
    if style == "a" or low == 1
)


def point(candidate):
    return tuple(candidate.parameters.values())


def scored(value):
    return [MetricValue("quality", value), MetricValue(OBJECTIVE_METRIC, value)]


async def drain(strategy, limit=10_000, score=lambda parameters: 0.5):
    """The candidates of a strategy that is told each one's score, until it is exhausted."""
    found = []
    while len(found) < limit:
        try:
            found.append(await strategy.suggest())
        except SearchExhausted:
            break
        await strategy.observe(found[-1], scored(score(found[-1].parameters)), [])
    return found
