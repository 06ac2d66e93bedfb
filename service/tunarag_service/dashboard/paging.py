"""One page of a long list."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class Page:
    number: int
    last: int
    total: int
    part: slice

    @classmethod
    def of(cls, total: int, wanted: str | None, size: int) -> Self:
        """A number out of range gives the nearest page, since lists change under a reader."""
        last = max(-(-total // size), 1)
        try:
            number = min(max(int(wanted or 1), 1), last)
        except ValueError:
            number = 1
        return cls(number, last, total, slice((number - 1) * size, min(number * size, total)))
