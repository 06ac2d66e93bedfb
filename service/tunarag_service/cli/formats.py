"""Numbers and users' text, as the commands print them."""

import re

# What a terminal would act on: controls, line separators, bidirectional overrides and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
UNKNOWN = "?"


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, width: int | None = None) -> str:
    line = inert(" ".join(text.split()))
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: float | None, sign: str = "") -> str:
    if value is None:
        return UNKNOWN
    if abs(value) >= 100:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.3f}" if abs(value) >= 0.001 or not value else f"{value:{sign}.2g}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    if dollars >= 0.1:
        return f"${dollars:,.2f}"
    return f"${float(f'{dollars:.2g}'):.10f}".rstrip("0").rstrip(".")


def spend(dollars: float | None) -> str:
    return "cost unknown" if dollars is None else money(dollars)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def amount(metric: str, value: float | None) -> str:
    """A metric's value, with the unit of those that have one."""
    if metric == "latency_ms":
        return duration(None if value is None else value / 1000)
    return money(value) if metric == "cost" else number(value)
