"""Numbers and values as a reader wants them. What is not known says so."""

import hashlib
import json
import math
from datetime import UTC, datetime
from typing import Any

UNKNOWN = "unknown"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    size = abs(value)
    if size >= 1e9 or 0 < size < 1e-3:
        text = f"{value:.3g}"
    else:
        text = f"{value + 0.0:,.{3 if size < 10 else 1 if size < 1000 else 0}f}"
    return text.replace("-", "−")


def signed(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    value = round(value, 12)  # the dust of a subtraction is no difference
    return ("+" if value > 0 else "") + number(value)


def count(value: float | None, noun: str = "") -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" + (noun and f" {noun}{'' if value == 1 else 's'}")


def dollars(value: float | None) -> str:
    """A small amount keeps three digits, so that it never rounds to nothing."""
    if value is None:
        return UNKNOWN
    if value == 0:
        return "$0"
    return f"${value:,.{max(2, 2 - math.floor(math.log10(abs(value))))}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def measure(value: float | None, metric: str) -> str:
    """A metric's value in its own unit."""
    if metric == "cost":
        return dollars(value)
    if metric == "latency_ms":
        return duration(None if value is None else value / 1000)
    return count(value) if metric == "tokens" else number(value)


def setting(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[:limit].rstrip() + "…"


def label(value: Any, limit: int) -> str:
    """A setting in short. Long prompts often start alike, so one that is cut ends in a tag of its own."""
    if len(text := setting(value)) <= limit:
        return text
    return f"{clip(text, limit - 6)}#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:4]}"


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
