"""The kinds of parameter that a search space is made of."""

import math
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from functools import cached_property
from random import Random
from typing import Any, Generic, Protocol, TypeVar

from tunarag.candidates import value_key
from tunarag.checks import is_integer, is_number, require_integer, require_positive
from tunarag.domain import Secret
from tunarag.redaction import redact
from tunarag.serialization import canonicalize

N = TypeVar("N", int, float)
T = TypeVar("T")

_OFF_STEP = 1e-9  # the share of a step that rounding may account for


class Parameter(Protocol):
    """What a parameter of your own needs. With a `levels()` method too, its values can be listed."""

    def sample(self, generator: Random) -> Any: ...

    def accepts(self, value: Any) -> bool: ...

    def describe(self) -> Mapping[str, Any]: ...


def levels_of(parameter: Parameter) -> Sequence[Any] | None:
    """Every value of any parameter, or None when they cannot be listed."""
    levels = getattr(parameter, "levels", None)
    return levels() if callable(levels) else None


def accepted_by(parameter: Parameter, value: Any) -> bool:
    """`accepts`, for a value that may be of a type that a user's parameter does not expect."""
    try:
        return bool(parameter.accepts(value))
    except (TypeError, ValueError, AttributeError):
        return False


def canonical(parameter: Parameter, value: Any) -> Any:
    """A parameter's own form of a value that it accepts, so that equal candidates have equal keys."""
    if isinstance(parameter, IntegerRange | FloatRange | Categorical):
        return parameter.canonical(value)
    return value


def keyer(parameter: Parameter) -> Callable[[Any], Hashable]:
    """Tells a parameter's values apart. A choice goes by its position, as its state may change."""
    return parameter.index if isinstance(parameter, Categorical) else choice_key


class _Computed(Sequence[T]):
    """A sequence whose items are worked out when asked for."""

    def __init__(self, count: int, item: Callable[[int], T]) -> None:
        self._positions = range(count)
        self._item = item

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._item(position) for position in self._positions[index]]
        return self._item(self._positions[index])


@dataclass(frozen=True)
class _Range(Generic[N]):
    minimum: N
    maximum: N
    _: KW_ONLY
    log: bool = False
    step: N | None = None

    def to_unit(self, value: float) -> float:
        """Where a value lies on the range's own scale, from 0 at the minimum to 1 at the maximum."""
        low, high = self._scaled(self.minimum), self._scaled(self.maximum)
        return (self._scaled(value) - low) / (high - low) if high > low else 0.5

    def _between(self, share: float, top: float) -> float:
        low, high = self._scaled(self.minimum), self._scaled(top)
        point = low + (high - low) * min(max(float(share), 0.0), 1.0)
        return float(min(max(math.exp(point) if self.log else point, self.minimum), top))

    def _scaled(self, value: float) -> float:
        return math.log(value) if self.log else value

    def _draw_position(self, generator: Random, step: float, count: int) -> int:
        if not self.log:
            return generator.randrange(count)
        # Each level owns the stretch up to the next, so the last is as likely as its width deserves.
        drawn = self._between(generator.random(), self.minimum + step * count)
        return min(int((drawn - self.minimum) / step), count - 1)

    def _nearest_position(self, value: float, step: float, count: int) -> int:
        return min(max(round((value - self.minimum) / step), 0), count - 1)

    def _settle(self, kind: str) -> None:
        for name in ("minimum", "maximum", "step"):
            object.__setattr__(self, name, _without_numpy(getattr(self, name)))
        if self.minimum > self.maximum:
            raise ValueError(f"{kind} range minimum must not exceed maximum")
        if self.log and self.minimum <= 0:
            raise ValueError(f"a log range needs a minimum above 0, not {self.minimum}")

    def _description(self, kind: str) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("log", "step") if getattr(self, name)}
        return {"type": kind, "minimum": self.minimum, "maximum": self.maximum, **options}


@dataclass(frozen=True)
class IntegerRange(_Range[int]):
    """The integers from `minimum` to `maximum` inclusive, `step` apart. `log` favours small ones."""

    def __post_init__(self) -> None:
        if not (is_integer(self.minimum) and is_integer(self.maximum)):
            raise TypeError("integer range bounds must be integers")
        if self.step is not None:
            require_integer("step", self.step, at_least=1)
        self._settle("integer")

    def sample(self, generator: Random) -> int:
        return self._values[self._draw_position(generator, self._values.step, self._count)]

    def accepts(self, value: Any) -> bool:
        return is_integer(value) and int(value) in self._values

    def describe(self) -> dict[str, Any]:
        return self._description("integer")

    def levels(self) -> Sequence[int] | None:
        return self._values if self._count <= sys.maxsize else None

    def from_unit(self, share: float) -> int:
        value = self._between(share, self.maximum)
        return self._values[self._nearest_position(value, self._values.step, self._count)]

    def canonical(self, value: Any) -> int:
        return int(value)

    @property
    def _values(self) -> range:
        return range(self.minimum, self.maximum + 1, self.step or 1)

    @property
    def _count(self) -> int:
        return (self.maximum - self.minimum) // (self.step or 1) + 1


@dataclass(frozen=True)
class FloatRange(_Range[float]):
    """The numbers from `minimum` to `maximum` inclusive: all of them, or those `step` apart."""

    def __post_init__(self) -> None:
        if not (is_number(self.minimum) and is_number(self.maximum)):
            raise ValueError("float range bounds must be finite numbers")
        if self.step is not None:
            require_positive("step", self.step)
        self._settle("float")
        if self.step and (self.maximum - self.minimum) / self.step > 1 / _OFF_STEP:
            raise ValueError("step is under a billionth of the range; leave it out")

    def sample(self, generator: Random) -> float:
        if self.step is None:
            return self.from_unit(generator.random())
        return self._level(self._draw_position(generator, self.step, self._count))

    def accepts(self, value: Any) -> bool:
        if not is_number(value):
            return False
        if self.step is None:
            return bool(self.minimum <= value <= self.maximum)
        near = self.minimum - self.step <= value <= self.maximum + self.step
        return bool(near and abs(value - self.canonical(value)) <= self.step * _OFF_STEP)

    def describe(self) -> dict[str, Any]:
        return self._description("number")

    def levels(self) -> Sequence[float] | None:
        if self.minimum == self.maximum:
            return (float(self.minimum),)
        return None if self.step is None else _Computed(self._count, self._level)

    def from_unit(self, share: float) -> float:
        return self.canonical(self._between(share, self.maximum))

    def canonical(self, value: Any) -> float:
        if self.step is None:
            return float(value)
        return self._level(self._nearest_position(value, self.step, self._count))

    @cached_property
    def _count(self) -> int:
        span = Decimal(str(self.maximum)) - Decimal(str(self.minimum))
        return int(span / Decimal(str(self.step)) + Decimal(_OFF_STEP)) + 1

    def _level(self, position: int) -> float:
        # Decimal arithmetic, so that three steps of 0.1 are 0.3.
        exact = Decimal(str(self.minimum)) + position * Decimal(str(self.step))
        return float(min(max(float(f"{exact:.15g}"), self.minimum), self.maximum))


@dataclass(frozen=True)
class Categorical:
    """One of a list of choices, which can be any objects."""

    values: Sequence[Any]

    def __post_init__(self) -> None:
        given: object = self.values
        if isinstance(given, str | bytes | set | frozenset):
            raise TypeError(f"categorical values must be a list or tuple, not a {type(given).__name__}")
        object.__setattr__(self, "values", tuple(_without_numpy(value) for value in self.values))
        if not self.values:
            raise ValueError("categorical values must not be empty")
        for position, value in enumerate(self.values):
            if (first := self.canonical(value)) is not value and not _is_data(first):
                raise ValueError(
                    f"choice {position + 1} cannot be told from an earlier {type(first).__name__}; "
                    "list names instead, and look the objects up in the factory"
                )

    def sample(self, generator: Random) -> Any:
        return self.canonical(generator.choice(self.values))

    def accepts(self, value: Any) -> bool:
        return self.index(value) is not None

    def describe(self) -> dict[str, Any]:
        shown = tuple(redact(value) for value in self.values if not isinstance(value, Secret))
        return {"type": "categorical", "values": shown}

    def levels(self) -> Sequence[Any]:
        """The choices, each once."""
        return self._lookup[0]

    def index(self, value: Any) -> int | None:
        """A value's position in `levels()`. 1.0 is the choice 1; True is not."""
        levels, positions = self._lookup
        if not isinstance(value, str | int | float):
            # By identity first: an object's state, and with it its key, may have changed since.
            for position, level in enumerate(levels):
                if level is value:
                    return position
        return positions.get(choice_key(value))

    def canonical(self, value: Any) -> Any:
        position = self.index(value)
        return value if position is None else self.levels()[position]

    @cached_property
    def _lookup(self) -> tuple[tuple[Any, ...], dict[Hashable, int]]:
        distinct: dict[Hashable, Any] = {}
        for value in self.values:
            distinct.setdefault(choice_key(value), value)
        return tuple(distinct.values()), {key: position for position, key in enumerate(distinct)}


def choice_key(value: Any) -> Hashable:
    """Equal for values that are the same choice."""
    value = _without_numpy(value)
    if isinstance(value, str):
        return ("text", value)
    if is_number(value):
        return ("number", value)
    return ("flag", value) if value is None or isinstance(value, bool) else value_key("choice", value)


def _is_data(value: Any) -> bool:
    """Whether its key covers all of it. An object's key leaves out credentials and what cannot be read."""
    opaque: list[Any] = []
    canonicalize(value, other=opaque.append)
    return not opaque


def _without_numpy(value: Any) -> Any:
    is_numpy_scalar = type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0
    return value.item() if is_numpy_scalar else value
