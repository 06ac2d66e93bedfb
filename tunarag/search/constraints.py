"""Rules between parameters, written as Python expressions over `Param` and kept as data."""

from __future__ import annotations

import keyword
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tunarag.candidates import value_key
from tunarag.checks import is_integer, is_number
from tunarag.redaction import is_sensitive
from tunarag.search.parameters import Parameter, accepted_by, canonical, choice_key, keyer, levels_of

Label = Callable[[str, Any], Any]
Values = Mapping[str, Any]

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}


class _Undefined(Exception):
    """Arithmetic on a choice that is no number, such as None, or a division by zero."""


class _Unrenderable(Exception):
    """A part of a rule has no form as an expression."""


class Constraint(ABC):
    """A rule that every candidate keeps. Combine rules with `&`, `|` and `~`."""

    def holds(self, parameters: Values) -> bool:
        try:
            return self._test(parameters)
        except _Undefined:
            return False

    def render(self, label: Label) -> str | None:
        """A Python-like expression, each choice written as `label(name, value)`. None if it has none."""
        try:
            return self._text(label)
        except _Unrenderable:
            return None

    @property
    @abstractmethod
    def names(self) -> frozenset[str] | None:
        """The parameters that it reads. None if it may read any."""

    @abstractmethod
    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        """The rule for these parameters. Raises ValueError if it does not fit them."""

    @abstractmethod
    def fingerprint(self) -> Any: ...

    @abstractmethod
    def _test(self, values: Values) -> bool: ...

    @abstractmethod
    def _text(self, label: Label) -> str: ...

    def __and__(self, other: Constraint) -> Constraint:
        return _Joined("and", (self, as_constraint(other)))

    def __or__(self, other: Constraint) -> Constraint:
        return _Joined("or", (self, as_constraint(other)))

    def __invert__(self) -> Constraint:
        return Forbid(self)

    def __bool__(self) -> bool:
        raise TypeError(
            "combine constraints with &, | and ~, each side in parentheses; "
            "and, or, not, in and chains such as a < b < c cannot be used"
        )


def _arithmetic(symbol: str, *, flipped: bool = False) -> Callable[[Quantity, Quantity | float], Quantity]:
    def method(self: Quantity, other: Quantity | float) -> Quantity:
        left, right = (_quantity(other), self) if flipped else (self, _quantity(other))
        return _Operation(symbol, left, right)

    return method


def _ordering(symbol: str) -> Callable[[Quantity, Quantity | float], Constraint]:
    return lambda self, other: _Comparison(_Operation(symbol, self, _quantity(other)))


class Quantity(ABC):
    """A number worked out from parameters. Compare it to get a constraint."""

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", flipped=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", flipped=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", flipped=True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", flipped=True)
    __lt__, __le__, __gt__, __ge__ = _ordering("<"), _ordering("<="), _ordering(">"), _ordering(">=")

    def __eq__(self, other: Any) -> Constraint:  # type: ignore[override]
        return _Comparison(_Operation("==", self, _quantity(other)))

    def __ne__(self, other: Any) -> Constraint:  # type: ignore[override]
        return Forbid(self == other)

    @property
    @abstractmethod
    def names(self) -> frozenset[str]: ...

    @abstractmethod
    def _value(self, values: Values) -> Any: ...

    @abstractmethod
    def _text(self, spell: Callable[[str], str]) -> str: ...


@dataclass(frozen=True, eq=False)
class Param(Quantity):
    """A parameter's value, as in `Param("overlap") < Param("chunk_size") / 2`."""

    name: str

    def is_in(self, choices: Iterable[Any]) -> Constraint:
        if isinstance(choices, str):
            raise TypeError("is_in takes a list of choices, not a str")
        return _Membership(self.name, tuple(choices))

    def __eq__(self, other: Any) -> Constraint:  # type: ignore[override]
        return super().__eq__(other) if isinstance(other, Quantity) else self.is_in([other])

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self.name])

    def _value(self, values: Values) -> Any:
        if not is_number(values[self.name]):
            raise _Undefined
        return values[self.name]

    def _text(self, spell: Callable[[str], str]) -> str:
        return spell(self.name)


@dataclass(frozen=True, eq=False)
class _Number(Quantity):
    number: float
    names = frozenset[str]()

    def _value(self, values: Values) -> Any:
        return self.number

    def _text(self, spell: Callable[[str], str]) -> str:
        return repr(self.number)


@dataclass(frozen=True, eq=False)
class _Operation(Quantity):
    symbol: str
    left: Quantity
    right: Quantity

    @property
    def names(self) -> frozenset[str]:
        return self.left.names | self.right.names

    def _value(self, values: Values) -> Any:
        try:
            return _OPERATORS[self.symbol](self.left._value(values), self.right._value(values))
        except ZeroDivisionError:
            raise _Undefined from None

    def _text(self, spell: Callable[[str], str]) -> str:
        left, right = (
            f"({side._text(spell)})" if isinstance(side, _Operation) else side._text(spell)
            for side in (self.left, self.right)
        )
        return f"{left} {self.symbol} {right}"


@dataclass(frozen=True, eq=False)
class _Comparison(Constraint):
    operation: _Operation

    @property
    def names(self) -> frozenset[str]:
        return self.operation.names

    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        levels = {name: levels_of(_find(parameters, name)) for name in sorted(self.names)}
        left, right = self.operation.left, self.operation.right
        if self.operation.symbol == "==" and isinstance(left, Param) and isinstance(right, Param):
            # Spelled out choice by choice, since each parameter has its own labels for them.
            choices = levels[left.name] or levels[right.name] or ()
            if isinstance(choices, tuple | list) and not all(map(is_number, choices)):
                sides = parameters[left.name], parameters[right.name]
                shared = [value for value in choices if all(accepted_by(side, value) for side in sides)]
                if not shared:
                    raise ValueError(f"{left.name} and {right.name} are compared but share no choice")
                return _Joined("or", tuple((left == value) & (right == value) for value in shared))
        for name, values in levels.items():
            if values is not None and not any(map(is_number, values)):
                raise ValueError(f"{name} has no numbers to calculate with or to order; use == or is_in")
        return self

    def fingerprint(self) -> Any:
        return self.operation._text(repr)

    def _test(self, values: Values) -> bool:
        return bool(self.operation._value(values))

    def _text(self, label: Label) -> str:
        if any(map(is_sensitive, self.names)):
            raise _Unrenderable
        return self.operation._text(_reference)


class _Membership(Constraint):
    def __init__(
        self, name: str, choices: tuple[Any, ...], key: Callable[[Any], Hashable] = choice_key
    ) -> None:
        if not choices:
            raise ValueError(f"is_in needs at least one choice of {name}")
        self._name = name
        self._choices = choices
        self._key = key
        self._keys = set(map(key, choices))

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self._name])

    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        parameter = _find(parameters, self._name)
        if not all(accepted_by(parameter, choice) for choice in self._choices):
            raise ValueError(f"a constraint compares {self._name} with a value that it never takes")
        choices = tuple(canonical(parameter, choice) for choice in self._choices)
        return _Membership(self._name, choices, keyer(parameter))

    def fingerprint(self) -> Any:
        return [self._name, "in", sorted(value_key(self._name, choice) for choice in self._choices)]

    def _test(self, values: Values) -> bool:
        return self._key(values[self._name]) in self._keys

    def _text(self, label: Label) -> str:
        labels = [label(self._name, choice) for choice in self._choices]
        if not all(item is None or type(item) in (str, bool) or _is_plain_number(item) for item in labels):
            raise _Unrenderable
        name = _reference(self._name)
        return f"{name} == {labels[0]!r}" if len(labels) == 1 else f"{name} in {labels!r}"


class _Joined(Constraint):
    def __init__(self, word: str, rules: tuple[Constraint, ...]) -> None:
        self._word = word
        self._rules = rules

    @property
    def names(self) -> frozenset[str] | None:
        each = [rule.names for rule in self._rules]
        return None if None in each else frozenset(name for names in each for name in names or ())

    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        return _Joined(self._word, tuple(rule.bind(parameters) for rule in self._rules))

    def fingerprint(self) -> Any:
        return [self._word, *(rule.fingerprint() for rule in self._rules)]

    def _test(self, values: Values) -> bool:
        return (all if self._word == "and" else any)(rule._test(values) for rule in self._rules)

    def _text(self, label: Label) -> str:
        return f" {self._word} ".join(f"({rule._text(label)})" for rule in self._rules)


class When(_Joined):
    """Where `condition` holds, `then` must too."""

    def __init__(self, condition: Constraint, then: Constraint) -> None:
        super().__init__("or", (Forbid(condition), as_constraint(then)))


class Forbid(Constraint):
    """No candidate meets this condition."""

    def __init__(self, condition: Constraint) -> None:
        self._condition = as_constraint(condition)

    @property
    def names(self) -> frozenset[str] | None:
        return self._condition.names

    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        return Forbid(self._condition.bind(parameters))

    def fingerprint(self) -> Any:
        return ["not", self._condition.fingerprint()]

    def _test(self, values: Values) -> bool:
        return not self._condition._test(values)

    def _text(self, label: Label) -> str:
        return f"not ({self._condition._text(label)})"


class _Predicate(Constraint):
    names = None

    def __init__(self, function: Callable[[Values], bool]) -> None:
        self._function = function

    def bind(self, parameters: Mapping[str, Parameter]) -> Constraint:
        return self

    def fingerprint(self) -> Any:
        from tunarag.fingerprints import digest_code

        return digest_code(self._function)

    def _test(self, values: Values) -> bool:
        return bool(self._function(dict(values)))

    def _text(self, label: Label) -> str:
        raise _Unrenderable


def as_constraint(rule: object) -> Constraint:
    if isinstance(rule, Constraint):
        return rule
    if callable(rule):
        return _Predicate(rule)
    raise TypeError(
        'a constraint is a comparison such as Param("top_k") <= 5, or a function of the parameters, '
        f"not a {type(rule).__name__}"
    )


def _quantity(value: Any) -> Quantity:
    if isinstance(value, Quantity):
        return value
    if not is_number(value):
        raise TypeError(f"constraints calculate with finite numbers, not with a {type(value).__name__}")
    return _Number(int(value) if is_integer(value) else float(value))


def _is_plain_number(value: Any) -> bool:
    return type(value) in (int, float) and is_number(value)


def _find(parameters: Mapping[str, Parameter], name: str) -> Parameter:
    if name not in parameters:
        raise ValueError(f"a constraint names {name!r}, but the parameters are {', '.join(parameters)}")
    return parameters[name]


def _reference(name: str) -> str:
    # The Traigent SDK reads `params.get` as a method, and then prunes every trial.
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_") or name == "get":
        raise _Unrenderable
    return f"params.{name}"
