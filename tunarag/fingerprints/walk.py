"""Digests a value and everything that it leads to."""

import dataclasses
import datetime as dt
import hashlib
import inspect
import io
import operator
import re
import sys
import typing
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    MappingProxyType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from tunarag.fingerprints.bytecode import Reading, read
from tunarag.fingerprints.credentials import is_credential, scrubbed
from tunarag.fingerprints.libraries import rule_for, settings_of
from tunarag.fingerprints.origins import is_own, names, qualified_name
from tunarag.fingerprints.reports import CodeDigest, can_report, disclaims, report_of
from tunarag.fingerprints.state import ATOMS, State, closure_of, defaults_of, function_of
from tunarag.fingerprints.surroundings import (
    environment_settings,
    imported_modules,
    other_surroundings,
    reads_files,
)
from tunarag.inspection import attributes_of, is_a, is_model

MAX_DEPTH = 100

_STATE = "state"
_PRINTABLE = (
    *(dt.date, dt.time, dt.timedelta, dt.timezone, ZoneInfo, Decimal, Fraction, UUID, PurePath),
    *(range, slice, operator.itemgetter, operator.attrgetter),
)
_CLASS_MACHINERY = names(
    "_abc_impl _is_protocol _is_runtime_protocol _member_names_ _member_map_ _value2member_map_ "
    "_unhashable_values_ _hashable_values_ _unhashable_values_map_ _all_bits_ model_post_init"
)


def combine(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).hexdigest()


class Walk:
    """One pass over a component. It must be repeated if it leaves `state.stale` set."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.vouched = True
        self.ambient: set[str] = set()
        self.parts: dict[str, list[str]] = defaultdict(list)
        self._seen: dict[int, tuple[str, Any]] = {}
        self._imported: set[str] = set()
        self._depth = 0

    def digest(self, value: Any, *, label: bool = True) -> str:
        """`label` adds a function's name and docstring, which a model reads if the function is a tool."""
        kind = type(value)
        if kind in ATOMS:
            return _atom(value)
        if label and kind is FunctionType and is_own(value):
            return combine(self.digest(value, label=False), value.__name__, repr(value.__doc__))
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        if self._depth >= MAX_DEPTH:
            self.vouched = False
            return "too deep"
        self._seen[id(value)] = f"cycle {self._depth}", value
        self._depth += 1
        digest = _STATE if self.state.is_written(value) else combine(*self._contents(value, kind))
        self._depth -= 1
        self._seen[id(value)] = digest, value
        return digest

    def named(self, name: str, value: Any, *, label: bool = True) -> str:
        """Digests a variable, and notes it so that a change can be named."""
        digest = "credential" if is_credential(name, value) else self.digest(value, label=label)
        is_code = type(value) is FunctionType or is_a(value, type | ModuleType)
        if digest != _STATE and not is_code:
            self.parts[name].append(digest)
        return digest

    def report(self, report: Any) -> str:
        """Digests what a `fingerprint()` returned."""
        vouched, ambient = self.vouched, set(self.ambient)
        digest = self.digest(report)
        if is_a(report, dict) and report.get("identity") is not None:
            self.vouched, self.ambient = vouched, ambient
        elif disclaims(report, set()):
            self.vouched = False
        return digest

    def _contents(self, value: Any, kind: Any) -> Iterable[str]:
        if kind in (list, tuple, deque):
            return [kind.__name__, *map(self.digest, list(value))]
        if kind is CodeDigest and value.ambient:
            self.ambient.add(value.ambient)
        if kind in (dict, MappingProxyType, CodeDigest):
            return self._entries(value, dict(value))
        if kind is set or kind is frozenset:
            return ["set", *sorted(map(self.digest, sorted(value.copy(), key=_outline)))]
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, ModuleType):
            return ["module", *([] if is_own(value) else [attributes_of(value)["__name__"]])]
        if kind is MethodType or issubclass(kind, partial):
            self.state.trace(value, {})
            if kind is MethodType:
                return [self.digest(value.__func__), self.digest(value.__self__)]
            return [self.digest(value.func), self.digest(value.args), self.digest(value.keywords)]
        if kind is BuiltinFunctionType or kind is MethodWrapperType:
            self.state.trace(value, {})
            return [value.__qualname__, self.digest(value.__self__)]
        if kind is MethodDescriptorType or kind is WrapperDescriptorType:
            return [value.__qualname__]
        if kind is re.Pattern:
            return [repr(value.pattern), str(value.flags)]
        if issubclass(kind, _PRINTABLE) and not is_own(kind):
            return [repr(value)]
        if kind in (bytearray, array, memoryview):
            return [kind.__name__, _atom(bytes(value))]
        if kind in (GenericAlias, UnionType) or kind.__module__ in ("typing", "typing_extensions"):
            arguments = typing.get_args(value)
            return (
                [self.digest(typing.get_origin(value)), self.digest(arguments)]
                if arguments
                else [repr(value)]
            )
        if issubclass(kind, Enum):
            return [self.digest(kind), self.digest(value._value_)]
        return self._table(value, kind) or self._instance(value, kind)

    def _entries(self, owner: Any, entries: dict[Any, Any]) -> Iterator[str]:
        """Sorted, since the order of a dictionary that was built from a set differs in each process."""
        kept = self.state.configuration(owner, entries)
        keyed = [(self.digest(key), key, item) for key, item in kept.items()]
        for key_digest, key, item in sorted(keyed, key=operator.itemgetter(0)):
            digest = "credential" if is_credential(key, item) else self.digest(item)
            if digest != _STATE:
                yield key_digest
                yield digest

    def _function(self, function: FunctionType) -> Iterator[str]:
        code, attributes = function.__code__, dict(vars(function))
        if not is_own(function):
            yield f"{function.__globals__.get('__name__')}.{code.co_qualname}"
            held = closure_of(function) | (defaults_of(function) if "<locals>" in code.co_qualname else {})
            if "__wrapped__" in attributes:  # a decorator's other variables are its own machinery
                held = {"__wrapped__": attributes["__wrapped__"]}
            yield from self._entries(function, held)
            return
        self.state.trace(function, {})
        reading = read(code)
        self.parts[f"{code.co_qualname.rpartition('<locals>.')[2]}()"].append(reading.digest)
        yield reading.digest
        variables = defaults_of(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        variables |= {k: v for k, v in closure_of(function).items() if not self.state.is_written(cells[k])}
        yield from self._variables(variables, reading)
        yield from self._variables(self._visible(function.__globals__, reading.globals), reading)
        yield from self._entries(function, {k: v for k, v in attributes.items() if not k.startswith("__")})
        yield from self._surroundings(reading, function.__globals__.get("__package__") or "")
        if wrapped := attributes.get("__wrapped__"):
            yield self.digest(wrapped, label=False)

    def _visible(self, namespace: dict[str, Any], wanted: Iterable[str]) -> dict[str, Any]:
        return {
            name: namespace[name]
            for name in wanted
            if name in namespace and not name.startswith("__") and not self.state.is_written(namespace, name)
        }

    def _variables(
        self, variables: dict[str, Any], reading: Reading, within: tuple[int, ...] = ()
    ) -> Iterator[str]:
        passed = {route[-1].key for route in reading.passed}
        for name, value in sorted(variables.items(), key=operator.itemgetter(0)):
            yield name
            yield self.named(name, value, label=name in passed)
            if is_a(value, ModuleType) and is_own(value) and id(value) not in within:
                # Of the user's own module, only the names that this code mentions. A submodule may not be
                # loaded yet, so it counts only where the code reaches it by a dot.
                dotted = {route[-1].key for route in reading.reads if route[-1].kind == "attribute"}
                wanted = reading.words if "getattr" in reading.globals else dotted
                yield from self._variables(self._visible(vars(value), wanted), reading, (*within, id(value)))

    def _surroundings(self, reading: Reading, package: str) -> Iterator[str]:
        modules = dict(imported_modules(reading, package, self._imported))
        for name, module in modules.items():
            self.parts[f"module {name}"].append(module.digest)
            yield module.digest
        for each in (reading, *modules.values()):
            self.vouched &= not reads_files(each) and "globals" not in each.globals
            self.ambient |= other_surroundings(each)
            for name, value in environment_settings(each).items():
                yield self.named(f"${name}", value)

    def _class(self, kind: Any) -> Iterator[str]:
        yield qualified_name(kind)
        if rule_for(kind).external:
            self.vouched = False
        members = dict(vars(kind))
        if not is_own(kind):
            return
        yield from map(self.digest, kind.__bases__)
        written = self.state.written_keys(kind)
        for name, member in sorted(members.items(), key=operator.itemgetter(0)):
            function = function_of(member)
            if name in _CLASS_MACHINERY and not (type(function) is FunctionType and is_own(function)):
                continue
            if name.startswith("__") and not _is_written_by_hand(function):
                continue
            if name not in written and not (function is None and inspect.isdatadescriptor(member)):
                yield name
                yield self.named(name, function or member, label=False)
        if is_model(kind):
            inherited = {name for base in kind.__bases__ if is_model(base) for name in base.model_fields}
            declared = inspect.get_annotations(kind)
            fields = {k: v for k, v in kind.model_fields.items() if k in declared or k not in inherited}
            yield from self._entries(kind, fields)
            yield from self._entries(kind, {k: v.default for k, v in kind.__private_attributes__.items()})
        elif dataclasses.is_dataclass(kind):
            for field in dataclasses.fields(kind):
                given = [
                    each for each in (field.default, field.default_factory) if each is not dataclasses.MISSING
                ]
                yield from self._entries(kind, {field.name: given})
        if is_model(kind) or "__total__" in members:  # a schema, which a model may be shown
            yield repr(members.get("__doc__"))
        if "__total__" in members:
            yield from self._entries(kind, inspect.get_annotations(kind))

    def _table(self, value: Any, kind: Any) -> list[str] | None:
        numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
        if numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            plain = numpy.asarray(value)
            if plain.dtype.hasobject:
                return [str(plain.shape), self.digest(plain.tolist())]
            data = numpy.ascontiguousarray(plain).reshape(-1).view("u1")
            return [str(plain.dtype), str(plain.shape), hashlib.sha256(data).hexdigest()]
        if numpy and issubclass(kind, numpy.dtype | numpy.ufunc):
            return [repr(value)]
        if pandas and kind in (pandas.DataFrame, pandas.Series):
            return [self.digest(part.to_numpy()) for part in (value, *value.axes)]
        if kind.__module__.startswith("scipy.sparse.") and hasattr(kind, "tocoo"):
            cells = value.tocoo()
            return [self.digest(part) for part in (cells.shape, cells.coords, cells.data)]
        return None

    def _instance(self, value: Any, kind: Any) -> Iterator[str]:
        if can_report(value):
            yield qualified_name(kind)
            yield self.report(report_of(value))
            return
        if is_own(kind):
            self.state.trace_instance(value)
        yield self.digest(kind)
        wrapped = attributes_of(value).get("__wrapped__") if callable(value) else None
        if wrapped is not None and not is_own(kind):  # as with `functools.cache`
            yield self.digest(wrapped, label=False)
            return
        rule = rule_for(kind)
        is_log = kind in (io.TextIOWrapper, io.BufferedWriter, io.StringIO) and "r" not in attributes_of(
            value
        ).get("mode", "w")
        if rule.opaque and not (rule.inert or is_log):
            self.vouched = False
        if issubclass(kind, dict):
            entries = dict(dict.items(value))
            if issubclass(kind, defaultdict):  # a lookup leaves an empty entry behind
                entries = {
                    k: v for k, v in entries.items() if type(v) not in (list, set, dict, int, float) or v
                }
            yield from self._entries(value, entries)
        for base in (list, tuple, set, frozenset, deque):
            if issubclass(kind, base):
                yield self.digest(base(base.__iter__(value)))
        for atom in (str, int, float, bytes):
            if issubclass(kind, atom):
                yield _atom(atom.__getnewargs__(value)[0])
        settings = settings_of(value)
        if self._depth > 1 or not is_own(kind):
            yield from self._entries(value, settings)
            return
        for name in sorted(self.state.configuration(value, settings)):
            yield name
            yield self.named(name, settings[name])


def _atom(value: Any) -> str:
    if type(value) is str:
        return repr(scrubbed(value)) if len(value) < 4096 else combine("text", value)
    if type(value) is bytes:
        return hashlib.sha256(value).hexdigest()
    return hex(value) if type(value) is int else repr(value)


def _outline(value: Any) -> str:
    """Orders a set's members by what they hold, so that cycles are entered at the same place each time."""
    if type(value) in ATOMS:
        return ""
    held = enumerate(value) if type(value) is tuple else sorted(attributes_of(value).items())
    return repr([(name, _atom(item)) for name, item in held if type(item) in ATOMS])


def _is_written_by_hand(function: Any) -> bool:
    return (
        type(function) is FunctionType
        and is_own(function)
        and "__create_fn__" not in function.__code__.co_qualname  # how dataclasses make their methods
        and not function.__globals__.get("__name__", "").startswith("namedtuple_")
        and function.__name__ != "__annotate__"
    )
