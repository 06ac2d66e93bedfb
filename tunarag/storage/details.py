"""What a study keeps about its own set-up, so that it can be read without the program that ran it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tunarag.evaluation.objective import Objective, ObjectiveDirection, ObjectiveTerm


@dataclass(frozen=True, slots=True)
class StudyDetails:
    objective: Objective
    examples: int
    """How many the search could choose from."""
    max_miss_rate: float = 0.1
    seed: int = 0
    defaults_hash: str | None = None
    """The `candidate_hash` of what runs in production."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """A digest for each part of the set-up, by a name that an error can show."""
    budget: Mapping[str, float] = field(default_factory=dict)
    """The limits among "trials", "samples", "cost" and "seconds"."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """JSON data of the driver's own, such as the app that the command line ran."""

    def as_data(self) -> dict[str, Any]:
        objective = {
            "terms": [dataclasses.asdict(term) for term in self.objective.terms],
            "limits": dict(self.objective.limits),
        }
        data = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {**data, "objective": objective}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        terms = tuple(
            ObjectiveTerm(**{**term, "direction": ObjectiveDirection(term["direction"])})
            for term in data["objective"]["terms"]
        )
        return cls(**{**data, "objective": Objective(terms, limits=data["objective"]["limits"])})
