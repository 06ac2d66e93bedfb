"""The arguments that the tuning commands share."""

import math
from typing import Annotated, TypedDict

from typer import Argument, Option

from tunarag.errors import ConfigurationError

Study = Annotated[str, Argument(metavar="STUDY", help="A study's id, or the start of it.")]
OtherApp = Annotated[str | None, Argument(metavar="APP", help="In place of the app that the study ran.")]
TunableId = Annotated[str | None, Option("--tunable", metavar="ID", help="Which one, if APP has several.")]
Benchmark = Annotated[str | None, Option(metavar="ID", help="Which dataset, if the tunable has several.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="For the held-out split and the search.")]
MaxSamples = Annotated[int | None, Option(min=1, metavar="N", help="Pay for at most this many samples.")]
MaxCost = Annotated[float | None, Option(metavar="USD", help="Start no sample once this much is spent.")]
MaxMinutes = Annotated[float | None, Option(metavar="M", help="Start no sample after this long.")]
Concurrency = Annotated[int | None, Option(min=1, metavar="N", help="Pipeline calls at once. Default: 32.")]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]


class Limits(TypedDict):
    max_samples: int | None
    max_cost: float | None
    max_seconds: float | None


def limits(max_samples: int | None, max_cost: float | None, max_minutes: float | None) -> Limits:
    for flag, value in {"--max-cost": max_cost, "--max-minutes": max_minutes}.items():
        if value is not None and not 0 < value < math.inf:
            raise ConfigurationError(f"{flag} must be a number above 0, not {value:g}")
    return {"max_samples": max_samples, "max_cost": max_cost, "max_seconds": max_minutes and max_minutes * 60}


def repeated(app: str | None, **options: object) -> list[str]:
    """The words that give these arguments again."""
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    return given if app is None else [app, *given]
