"""The parameters to tune, and the constraints between them."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from tunarag.candidates import candidate_key, stored_value, value_key
from tunarag.domain import REDACTED, Candidate
from tunarag.redaction import is_sensitive, redact
from tunarag.search.constraints import Constraint, as_constraint
from tunarag.search.parameters import (
    Categorical,
    FloatRange,
    IntegerRange,
    Parameter,
    accepted_by,
    canonical,
    keyer,
    levels_of,
)
from tunarag.search.regions import MAX_LISTED, Region, combinations, regions_of

_DRAWS_TO_RESTORE = 2_000


@dataclass(frozen=True, init=False)
class SearchSpace:
    """Named parameters. Raises `SearchSpaceError` if no candidate keeps the constraints."""

    parameters: Mapping[str, Parameter]
    constraints: tuple[Constraint, ...]

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        *,
        constraints: Sequence[Constraint | Callable[[Mapping[str, Any]], bool]] = (),
    ) -> None:
        _check(parameters)
        if isinstance(constraints, Constraint) or callable(constraints):
            raise TypeError("constraints must be a list, even of one")
        bound = tuple(as_constraint(rule).bind(parameters) for rule in constraints)
        object.__setattr__(self, "parameters", dict(parameters))
        object.__setattr__(self, "constraints", bound)
        if bound:
            self.sample(Random(0))

    def sample(self, generator: Random) -> Candidate:
        """A random candidate that keeps the constraints."""
        drawn = {name: value for region in self._regions for name, value in region.sample(generator).items()}
        return Candidate({name: drawn[name] for name in self.parameters})

    def validate(self, parameters: Mapping[str, Any]) -> Candidate:
        """The candidate with these values. Raises a ValueError that names parameters, never values."""
        if not isinstance(parameters, Mapping):
            raise ValueError(f"a candidate is a mapping of names to values, not {type(parameters).__name__}")
        if parameters.keys() != self.parameters.keys():
            missing = [f"{name} is missing" for name in self.parameters if name not in parameters]
            unknown = [f"{name!r:.80} is unknown" for name in parameters if name not in self.parameters]
            faults = ", ".join(missing + unknown[:10])
            raise ValueError(f"candidate keys must exactly match the search space: {faults}")
        values = {}
        for name, parameter in self.parameters.items():
            if not accepted_by(parameter, parameters[name]):
                raise ValueError(f"candidate value is outside the search space: {name}")
            values[name] = canonical(parameter, parameters[name])
        for number, constraint in enumerate(self.constraints, 1):
            if not constraint.holds(values):
                subject = ", ".join(sorted(constraint.names or self.parameters))
                raise ValueError(f"candidate breaks constraint {number}, on {subject}")
        return Candidate(values)

    def allows(self, parameters: Mapping[str, Any]) -> bool:
        """Whether these values keep the constraints. `validate` also checks the names and ranges."""
        return all(constraint.holds(parameters) for constraint in self.constraints)

    def describe(self) -> dict[str, dict[str, Any]]:
        """Each parameter as data, without credentials."""
        described = {name: dict(parameter.describe()) for name, parameter in self.parameters.items()}
        for name, description in described.items():
            if is_sensitive(name) and "values" in description:
                description["values"] = ()
        return {name: redact(description) for name, description in described.items()}

    def size(self) -> int | None:
        """How many candidates there are. None if a parameter is continuous, or they are too many to test."""
        sizes = [region.size() for region in self._regions]
        return None if None in sizes else math.prod(size or 0 for size in sizes)

    def candidates(self) -> Iterator[Candidate]:
        """Every candidate, the last parameter changing fastest. Every parameter must have levels."""
        levels = {}
        for name, parameter in self.parameters.items():
            values = levels_of(parameter)
            if values is None:
                raise ValueError(f"the values of {name} cannot be listed; give it a step or list its choices")
            levels[name] = values
        return map(Candidate, filter(self.allows, combinations(levels)))

    def key(self, candidate: Candidate) -> Hashable:
        """Equal for equal candidates of this space. Quicker than `candidate_key`, but not for storing."""
        return tuple(keyer(own)(candidate.parameters.get(name)) for name, own in self.parameters.items())

    def restore(self, stored_parameters: Mapping[str, Any], candidate_hash: str) -> Candidate | None:
        """The live candidate, secrets and objects included, that was stored in this form."""
        if stored_parameters.keys() != self.parameters.keys():
            return None
        options = [self._stored_as(name, stored_parameters[name]) for name in self.parameters]
        for values in itertools.islice(itertools.product(*options), MAX_LISTED):
            candidate = Candidate(dict(zip(self.parameters, values, strict=True)))
            if candidate_key(candidate) == candidate_hash:
                return candidate
        return None

    def fingerprint(self) -> dict[str, Any]:
        # Pairs, since the order of the parameters decides what a seed draws.
        parameters = [[name, _identity(name, parameter)] for name, parameter in self.parameters.items()]
        return {"parameters": parameters, "constraints": [rule.fingerprint() for rule in self.constraints]}

    @cached_property
    def _regions(self) -> list[Region]:
        return regions_of(self.parameters, self.constraints)

    def _stored_as(self, name: str, stored: Any) -> list[Any]:
        """The values of a parameter whose stored form is this one."""
        parameter = self.parameters[name]
        literal = [canonical(parameter, stored)] if accepted_by(parameter, stored) else []
        is_scalar = stored != REDACTED and not isinstance(stored, list | dict)
        if literal and is_scalar and not isinstance(parameter, Categorical):
            return literal
        known = levels_of(parameter)
        if known is None or len(known) > MAX_LISTED:
            generator = Random(0)
            drawn = (parameter.sample(generator) for _ in range(_DRAWS_TO_RESTORE))
            known = list({value_key("choice", value): value for value in drawn}.values())
        return [value for value in known if stored_value(name, value) == stored] or literal


def _check(parameters: Mapping[str, Parameter]) -> None:
    if not parameters:
        raise ValueError("search space must contain at least one parameter")
    for name, parameter in parameters.items():
        if not (isinstance(name, str) and name.strip()):
            raise ValueError("search-space parameter names must not be empty")
        if not callable(getattr(parameter, "sample", None)):
            raise TypeError(
                f"{name} must be an IntegerRange, a FloatRange, a Categorical or an object with sample, "
                f"accepts and describe, not a {type(parameter).__name__}"
            )


def _identity(name: str, parameter: Parameter) -> Any:
    if isinstance(parameter, Categorical):
        return [value_key(name, value) for value in parameter.values]
    if isinstance(parameter, IntegerRange | FloatRange):
        return parameter.describe()
    from tunarag.fingerprints import fingerprint_of

    # What it describes stands for its state, which may hold counters that change as it is drawn from.
    return [fingerprint_of(parameter, state=False).digest, value_key(name, parameter.describe())]
