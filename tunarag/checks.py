"""Argument checks shared by the library's small value types."""

import math
from numbers import Integral, Real


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: object) -> bool:
    """Whether this is a finite real number. A boolean is not one."""
    if is_integer(value):
        return True
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def require_integer(name: str, value: int, *, at_least: int) -> None:
    if not is_integer(value) or value < at_least:
        raise ValueError(f"{name} must be an integer of at least {at_least}, not {value!r}")


def require_positive(name: str, value: float) -> None:
    if not is_number(value) or value <= 0:
        raise ValueError(f"{name} must be a positive finite number, not {value!r}")


def require_nonnegative(name: str, value: float) -> None:
    if not is_number(value) or value < 0:
        raise ValueError(f"{name} must be finite and nonnegative, not {value!r}")
