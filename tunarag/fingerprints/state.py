"""Finds the counters, logs and memos that code itself writes, which are not configuration.

Expressions are followed over the live objects, so `index.add(...)` makes state of an index only when the
component's own code can call it.
"""

import dataclasses
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from tunarag.fingerprints.bytecode import ANY_KEY, Call, Operand, Route, Step, read
from tunarag.fingerprints.origins import is_own, names
from tunarag.inspection import attributes_of, class_member, is_a, is_model

ATOMS = frozenset({str, int, float, bool, bytes, complex, type(None), type(...)})
Arguments = Mapping[int | str, list[Any]]
Scope = Mapping[Step, list[Any]]

_CONTAINERS = (list, dict, set, deque, bytearray, array)
_TALLIES = (int, float, type(None), *_CONTAINERS)
_MUTATORS = names(
    "append appendleft extend extendleft insert add update setdefault subtract pop popleft popitem remove "
    "discard clear move_to_end rotate __setitem__ __delitem__"
)
_MUTATING_FUNCTIONS = frozenset({"heappush", "heappop", "heappushpop", "heapreplace", "insort"})
_DEFERRING_FUNCTIONS = frozenset({"partial", "to_thread", "submit"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "model_post_init", "__init_subclass__"})
_SETTERS = frozenset({"__setitem__", "__delitem__", "__setattr__", "__setstate__", "__iadd__"})
# What TunaRAG and the frameworks call on an object that they are given.
_ENTRY_POINTS = names(
    "invoke stream batch run run_async evaluate score single_turn_ascore suggest observe replay begin "
    "discard start plan record should_stop generate embed_query embed_documents similarity_search "
    "create_session"
)
_MAX_FAN_OUT = 64
_MAX_NESTING = 40


@dataclasses.dataclass(eq=False)
class _Unborn:
    """An instance that the code will create, and the live objects that it will hold."""

    kind: type
    attributes: dict[Any, list[Any]]


class State:
    def __init__(self) -> None:
        self._written: dict[int, set[Any]] = {}
        self._counted: set[tuple[int, Any]] = set()
        self._read: dict[int, set[Any]] = {}
        self._traced: dict[Any, Any] = {}
        self._nesting = 0
        self.stale = False
        """Whether something was counted as configuration before it was found to be written."""

    def is_written(self, owner: Any, key: Any = ANY_KEY) -> bool:
        if key in self._written.get(id(owner), ()):
            return True
        self._counted.add((id(owner), key))
        return False

    def written_keys(self, owner: Any) -> set[Any]:
        self._counted.add((id(owner), None))
        return self._written.get(id(owner), set())

    def configuration(self, owner: Any, entries: dict[Any, Any]) -> dict[Any, Any]:
        """The entries of a dictionary or object that are not state.

        A pipeline and a scorer often keep their tallies side by side. So where this code keeps one, and
        reads only by name, the numbers and collections that it never reads are left out too.
        """
        written, read = self.written_keys(owner), self._read.get(id(owner), set())
        by_name = written and ANY_KEY not in read and (is_a(owner, dict) or _is_wholly_own(type(owner)))
        return {
            key: item
            for key, item in entries.items()
            if key not in written and not (by_name and key not in read and is_a(item, _TALLIES))
        }

    def restart(self) -> None:
        self._counted.clear()
        self.stale = False

    def trace_instance(self, instance: Any) -> None:
        """Follows the methods that a library may call on one of the user's objects."""
        kind = type(instance)
        inherited = {name for base in kind.__mro__[:-1] if not is_own(base) for name in vars(base)}
        for name in _own_members(kind):
            is_special = name.startswith("__") and name not in _SETTERS
            is_entry = is_special or name in inherited or {name, name.removeprefix("a")} & _ENTRY_POINTS
            if is_entry and name not in _CONSTRUCTORS and not name.startswith(("add_", "aadd_")):
                self._use(instance, name)

    def trace(self, target: Any, arguments: Arguments) -> None:
        """Notes what a call would write. Each argument is the list of objects that it may be."""
        key = (
            (id(target.__func__), id(target.__self__)) if type(target) is MethodType else id(target),
            frozenset((name, *map(id, values)) for name, values in arguments.items() if values),
        )
        if key in self._traced or self._nesting > _MAX_NESTING:
            return
        self._traced[key] = target, arguments  # kept alive, so that no id is used twice
        self._nesting += 1
        if type(target) is MethodType:
            self.trace(target.__func__, _after([target.__self__], arguments))
        elif type(target) is BuiltinMethodType:
            if target.__name__ in _MUTATORS and is_a(target.__self__, _CONTAINERS):
                self._mark(target.__self__, ANY_KEY)
        elif is_a(target, partial):
            given = {name: [value] for name, value in target.keywords.items()}
            self.trace(target.func, _after(target.args, {**given, **arguments}))
        elif type(target) is FunctionType and is_own(target):
            self._trace_function(target, arguments)
        elif is_a(target, type):
            if is_own(target) and any(arguments.values()):
                self._trace_construction(target, arguments)
        elif callable(target) and is_own(type(target)):
            self._use(target, "__call__", arguments)
        if not is_a(target, type) and (wrapped := attributes_of(target).get("__wrapped__")):
            self.trace(wrapped, arguments)
        self._nesting -= 1

    def _trace_function(self, function: FunctionType, arguments: Arguments) -> None:
        code, reading = function.__code__, read(function.__code__)
        scope = {Step("global", name): [function.__globals__.get(name)] for name in reading.globals}
        for name, value in (closure_of(function) | defaults_of(function)).items():
            scope[Step("local", name)] = [value]
        for key, values in _by_name(arguments, code.co_varnames[: code.co_argcount]).items():
            scope[Step("local", key)] = values
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for route, value in reading.writes:
            kind, name = route[-1]
            if kind == "global":
                self._mark(function.__globals__, name)
            elif kind == "local" and name in cells:
                self._mark(cells[name], ANY_KEY)
            elif len(route) > 1:
                for owner in self._resolve(route[:-1], scope, writing=True):
                    self._write(owner, route[-1], self._values(value, scope))
        for call in reading.calls:
            self._trace_call(call, scope)
        for route in reading.reads:
            self._note_read(route, scope)
            if route[-1].kind == "attribute":
                self._trace_call(Call(route, {}), scope)  # a property, or a method used as a callback

        for route in reading.passed:
            self._note_read((*route, Step("item", ANY_KEY)), scope)

    def _note_read(self, route: Route, scope: Scope) -> None:
        kind, key = route[-1]
        if any(step.key is ANY_KEY for step in route):
            key = ANY_KEY
        for owner in self._resolve(route[:-1], scope):
            is_method = kind == "attribute" and is_a(owner, dict) and key != "get"
            keys, wanted = self._read.setdefault(id(owner), set()), ANY_KEY if is_method else key
            if wanted not in keys:
                keys.add(wanted)
                self.stale |= id(owner) in self._written and (id(owner), None) in self._counted

    def _write(self, owner: Any, step: Step, values: list[Any]) -> None:
        if type(owner) is _Unborn:
            owner.attributes.setdefault(step.key, []).extend(values)
        elif is_a(owner, ModuleType):
            self._mark(vars(owner), step.key)
        elif step.kind == "attribute" or is_a(owner, dict):
            self._mark(owner, step.key)
        elif is_own(type(owner)) and not is_a(owner, _CONTAINERS):
            self._use(owner, "__setitem__")
        else:
            self._mark(owner, ANY_KEY)

    def _trace_call(self, call: Call, scope: Scope) -> None:
        kind, name = call.callee[-1]
        arguments = {key: self._values(operand, scope) for key, operand in call.arguments.items()}
        if name in _MUTATING_FUNCTIONS:
            for container in arguments.get(0, ()):
                self._mark(container, ANY_KEY)
        elif name in _DEFERRING_FUNCTIONS:
            rest = {key - 1 if isinstance(key, int) else key: v for key, v in arguments.items() if key != 0}
            for target in arguments.get(0, ()):
                self.trace(target, rest)
        if kind != "attribute":
            for target in self._resolve(call.callee, scope):
                self.trace(target, arguments)
            return
        for owner in self._resolve(call.callee[:-1], scope, writing=name in _MUTATORS):
            if name in _MUTATORS and is_a(owner, _CONTAINERS):
                self._mark(owner, ANY_KEY)
            else:
                self._use(owner, name, arguments)

    def _trace_construction(self, kind: type, arguments: Arguments) -> None:
        fields = tuple(getattr(kind, "__dataclass_fields__", ()))
        given = _by_name(arguments, fields) if fields or is_model(kind) else {}
        instance = _Unborn(kind, {name: list(values) for name, values in given.items()})
        self._use(instance, "__init__", arguments)
        if any(instance.attributes.values()):
            for name in _own_members(kind):
                self._use(instance, name)

    def _use(self, owner: Any, name: str, arguments: Arguments | None = None) -> None:
        """Follows every definition of a method, since an override may call the one that it hides."""
        kind = owner.kind if type(owner) is _Unborn else owner if is_a(owner, type) else type(owner)
        arguments = arguments or {}
        if name in _CONSTRUCTORS and type(owner) is not _Unborn:
            return
        members = [vars(base)[name] for base in kind.__mro__ if name in vars(base) and is_own(base)]
        for member in members:
            if type(member) is staticmethod:
                self.trace(member.__func__, arguments)
            elif type(member) is classmethod:
                self.trace(member.__func__, _after([kind], arguments))
            elif function := function_of(member):
                self.trace(function, arguments if owner is kind else _after([owner], arguments))
        if not members and type(owner) is not _Unborn:
            for target in self._step(owner, Step("attribute", name)):
                if callable(target):
                    self.trace(target, arguments)

    def _values(self, operand: Operand, scope: Scope) -> list[Any]:
        return [value for route in operand for value in self._resolve(route, scope)][:_MAX_FAN_OUT]

    def _resolve(self, route: Route, scope: Scope, writing: bool = False) -> list[Any]:
        values = scope.get(route[0], []) if route else []
        for step in route[1:]:
            for owner in values:
                if writing and step.kind == "item" and is_a(owner, defaultdict):
                    self._mark(owner, step.key)  # looking a key up creates it
            values = [inner for owner in values for inner in self._step(owner, step)]
        return [value for value in values if type(value) not in ATOMS]

    def _step(self, owner: Any, step: Step) -> list[Any]:
        if step.kind == "item":
            if is_a(owner, dict):
                return list(dict.values(owner)) if step.key is ANY_KEY else [dict.get(owner, step.key)]
            return list(owner) if type(owner) in (list, tuple, set, deque) else []
        if type(owner) is _Unborn:
            if step.key in owner.attributes:
                return owner.attributes[step.key]
            return [owner.kind] if step.key == "__class__" else self._step(owner.kind, step)
        if step.key == "__class__":
            return [type(owner)]
        if is_a(owner, type):
            return [class_member(owner, step.key)]
        held = attributes_of(owner)
        held |= held.get("__pydantic_private__") or {}
        return [held[step.key] if step.key in held else class_member(type(owner), step.key)]

    def _mark(self, owner: Any, key: Any) -> None:
        keys = self._written.setdefault(id(owner), set())
        if key not in keys:
            keys.add(key)
            self.stale |= not self._counted.isdisjoint({(id(owner), key), (id(owner), None)})


def closure_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def defaults_of(function: FunctionType) -> dict[str, Any]:
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def function_of(member: Any) -> Any:
    """The function behind a member of a class, if it has one."""
    if is_a(member, property):
        return member.fget
    if is_a(member, cached_property):
        return member.func
    if is_a(member, staticmethod | classmethod):
        return member.__func__
    return member if type(member) is FunctionType or "__wrapped__" in attributes_of(member) else None


def _is_wholly_own(kind: type) -> bool:
    return kind is SimpleNamespace or all(map(is_own, kind.__mro__[:-1]))


def _own_members(kind: type) -> Iterator[str]:
    return (name for base in kind.__mro__ if is_own(base) for name in list(vars(base)))


def _after(leading: Any, arguments: Arguments) -> Arguments:
    shifted = {key + len(leading) if isinstance(key, int) else key: v for key, v in arguments.items()}
    return {**{position: [value] for position, value in enumerate(leading)}, **shifted}


def _by_name(arguments: Arguments, parameters: tuple[str, ...]) -> Arguments:
    positions: dict[int | str, str] = dict(enumerate(parameters))
    return {positions.get(key, key): values for key, values in arguments.items() if values}
