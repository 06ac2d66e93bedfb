"""What components say of themselves through `fingerprint()`."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from tunarag.inspection import class_member, is_a

_reporting: ContextVar[frozenset[int]] = ContextVar("reporting", default=frozenset())


class CodeDigest(dict[str, Any]):
    """Plain data that also remembers its parts, for as long as it is not copied."""

    parts: Mapping[str, str]
    ambient = ""


def can_report(value: Any) -> bool:
    """Whether the object has a `fingerprint()` that is not already running, and that led here."""
    if id(value) in _reporting.get():
        return False
    method = class_member(type(value), "fingerprint")
    if type(method) is FunctionType:
        return method.__code__.co_argcount - len(method.__defaults__ or ()) <= 1
    return is_a(method, staticmethod | classmethod)


def report_of(value: Any) -> Any:
    token = _reporting.set(_reporting.get() | {id(value)})
    try:
        return value.fingerprint()
    finally:
        _reporting.reset(token)


def disclaims(report: Any, seen: set[int]) -> bool:
    if not is_a(report, dict | list | tuple) or id(report) in seen:
        return False
    seen.add(id(report))
    if not is_a(report, dict):
        return any(disclaims(item, seen) for item in report)
    return report.get("vouched") is False or any(disclaims(item, seen) for item in report.values())
