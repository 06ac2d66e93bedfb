"""The allowed values of parameters that constraints tie together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from random import Random
from typing import Any

from tunarag.errors import SearchSpaceError
from tunarag.search.constraints import Constraint
from tunarag.search.parameters import Parameter, levels_of

MAX_LISTED = 100_000
_DRAWS_BEFORE_LISTING = 200
_MAX_DRAWS = 100_000


def combinations(levels: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """As `itertools.product`, which would first copy every range into memory."""
    for index in range(math.prod(map(len, levels.values()))):
        values = dict.fromkeys(levels)
        for name in reversed(values):
            index, position = divmod(index, len(levels[name]))
            values[name] = levels[name][position]
        yield values


class Region:
    """Regions share no constraint, so each is drawn and counted alone, however narrow the others are."""

    def __init__(self, parameters: Mapping[str, Parameter], constraints: Sequence[Constraint]) -> None:
        self.parameters = parameters
        self.constraints = constraints

    def allows(self, values: Mapping[str, Any]) -> bool:
        return all(constraint.holds(values) for constraint in self.constraints)

    def sample(self, generator: Random) -> dict[str, Any]:
        for draw in range(_MAX_DRAWS):
            if draw == _DRAWS_BEFORE_LISTING and self._listed is not None:
                if not self._listed:
                    raise self._empty("no candidate keeps the constraints on {}")
                return generator.choice(self._listed)
            values = {name: parameter.sample(generator) for name, parameter in self.parameters.items()}
            if self.allows(values):
                return values
        raise self._empty(
            f"none of {_MAX_DRAWS:,} random candidates keeps the constraints on {{}}; "
            "loosen them, narrow the ranges or give the ranges a step"
        )

    def size(self) -> int | None:
        if self.constraints:
            return None if self._listed is None else len(self._listed)
        return self._combinations

    @cached_property
    def _levels(self) -> dict[str, Sequence[Any]] | None:
        each = {name: levels_of(parameter) for name, parameter in self.parameters.items()}
        finite = {name: levels for name, levels in each.items() if levels is not None}
        return finite if len(finite) == len(each) else None

    @property
    def _combinations(self) -> int | None:
        return None if self._levels is None else math.prod(map(len, self._levels.values()))

    @cached_property
    def _listed(self) -> list[dict[str, Any]] | None:
        if self._levels is None or (self._combinations or 0) > MAX_LISTED:
            return None
        return list(filter(self.allows, combinations(self._levels)))

    def _empty(self, message: str) -> SearchSpaceError:
        names = list(self.parameters)
        return SearchSpaceError(
            message.format(", ".join(names)), stage="search_space", details={"parameters": names}
        )


def regions_of(parameters: Mapping[str, Parameter], constraints: Sequence[Constraint]) -> list[Region]:
    """The smallest independent regions, in the order of their first parameters."""
    tied = {name: frozenset([name]) for name in parameters}
    for constraint in constraints:
        merged = frozenset[str]().union(*(tied[name] for name in constraint.names or parameters))
        tied.update(dict.fromkeys(merged, merged))
    return [
        Region(
            {name: parameter for name, parameter in parameters.items() if name in names},
            [constraint for constraint in constraints if (constraint.names or names) <= names],
        )
        for names in dict.fromkeys(tied.values())
    ]
