"""Numbers and users' text, as the commands print them."""

import re

from tunarag_service.dashboard.formats import UNKNOWN, dollars, measure

# What a terminal would act on: controls, line separators, bidirectional overrides and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int | None = None) -> str:
    line = inert(" ".join(text.split()))
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return UNKNOWN
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if abs(value) >= 0.001 or not value else f"{value:{sign}.2g}"


def spend(cost: float | None) -> str:
    return "cost unknown" if cost is None else dollars(cost)


def amount(metric: str, value: float | None) -> str:
    """A metric's value, with the unit of those that have one."""
    return measure(value, metric) if metric in ("cost", "latency_ms", "tokens") else number(value)
