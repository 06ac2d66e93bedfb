"""Reads compiled code: what it is, apart from its layout, and what it reads, calls and writes.

Bytecode is read rather than source, because the file may be missing, or edited since it was loaded.
"""

import dis
import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import CO_OPTIMIZED
from itertools import zip_longest
from types import CodeType
from typing import Any, NamedTuple

from tunarag.fingerprints.credentials import is_credential, scrubbed


class Step(NamedTuple):
    """One link of an expression such as `self.log["calls"]`."""

    kind: str
    """First "global", "local" or "constant" (keyed by its offset); then "attribute" or "item"."""
    key: Any


Route = tuple[Step, ...]
Operand = frozenset[Route]
"""Each expression that a value may have come from."""


class Call(NamedTuple):
    callee: Route
    arguments: dict[int | str, Operand]


@dataclass
class Reading:
    """A code object, together with the functions and classes that are defined inside it."""

    digest: str = ""
    globals: set[str] = field(default_factory=set)
    imports: set[tuple[int, str]] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """Every name, and every short string, in the code."""
    passed: set[Route] = field(default_factory=set)
    """What is used whole or handed to other code, as a tool is to an agent."""
    reads: set[Route] = field(default_factory=set)
    writes: list[tuple[Route, Operand]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


ANY_KEY = ...
_UNKNOWN: Operand = frozenset()
_MAX_STEPS = _MAX_ROUTES = 8
_JUMPS = frozenset(dis.hasjrel)
_LAYOUT = frozenset({"NOP", "EXTENDED_ARG", "RESUME", "PRECALL", "NOT_TAKEN"})
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_NO_RESULT = ("POP_", "JUMP", "END_", "MAKE_CELL", "COPY_FREE_VARS", "DELETE_", "GET_ITER")


def read(code: CodeType) -> Reading:
    return _read(code, id(code))


@lru_cache(maxsize=4096)
def _read(code: CodeType, _identity: int) -> Reading:  # equal code objects may differ in their names
    reading = Reading()
    reading.digest = _Reader(code, reading, {}).run()
    return reading


class _Reader:
    """Runs through the instructions once, tracking where each value on the stack came from."""

    def __init__(self, code: CodeType, reading: Reading, enclosing: dict[str, Operand] | None) -> None:
        self.code = code
        self.reading = reading
        self.stack: list[Operand] = []
        self.keywords: tuple[str, ...] = ()
        self.instructions = list(dis.get_instructions(code))
        self.constants: dict[int, Any] = {}
        self.masked: set[int] = set()
        own = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        self.variables = enclosing or {name: frozenset({(Step("local", name),)}) for name in own}

    def run(self) -> str:
        arrivals: dict[int, list[tuple[list[Operand], dict[str, Operand]]]] = {}
        falls_through = True
        for instruction in self.instructions:
            for stack, variables in arrivals.pop(instruction.offset, ()):
                if falls_through:
                    self._merge(stack, variables)
                else:
                    self.stack, self.variables, falls_through = stack, variables, True
            if instruction.opcode in _JUMPS:
                kept = len(self.stack) + min(0, _effect(instruction, jump=True))
                arrivals.setdefault(instruction.argval, []).append((self.stack[:kept], dict(self.variables)))
            if instruction.opname not in _LAYOUT:
                self._execute(instruction)
            falls_through = not instruction.opname.startswith(_ENDS)
        return self._digest()

    def _merge(self, stack: list[Operand], variables: dict[str, Operand]) -> None:
        from_top = zip_longest(reversed(self.stack), reversed(stack), fillvalue=_UNKNOWN)
        self.stack = [_either(ours, theirs) for ours, theirs in from_top][::-1]
        for name, operand in variables.items():
            self.variables[name] = _either(self.variables.get(name, _UNKNOWN), operand)

    def _digest(self) -> str:
        code = self.code
        position, kept = {}, list[dis.Instruction]()
        for instruction in self.instructions:
            position[instruction.offset] = len(kept)
            if instruction.opname not in _LAYOUT:
                kept.append(instruction)
        count = code.co_argcount + code.co_kwonlyargcount
        lines = [repr((code.co_varnames[:count], code.co_argcount))]
        for instruction in kept:
            if instruction.offset in self.masked:
                argument = ""
            elif instruction.opcode in dis.hasconst and instruction.arg is not None:
                argument = self._constant(code.co_consts[instruction.arg])
            else:
                jumps = instruction.opcode in _JUMPS
                argument = repr(position[instruction.argval] if jumps else instruction.argval)
            lines.append(f"{instruction.opname} {argument}")
        for handler in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            lines.append(repr([position.get(at) for at in (handler.start, handler.end, handler.target)]))
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def _constant(self, value: Any) -> str:
        if isinstance(value, CodeType):
            enclosing = {name: self.variables.get(name, _UNKNOWN) for name in value.co_freevars}
            inner = _Reader(value, self.reading, {"": _UNKNOWN} | enclosing)
            # A function that is defined in a factory may be a tool, whose docstring is a prompt.
            first = value.co_consts[:1] if value.co_flags & CO_OPTIMIZED else ()
            is_docstring = first and isinstance(first[0], str) and not value.co_name.startswith("<")
            return inner.run() + (self._constant(first[0]) if is_docstring else "")
        if isinstance(value, tuple):
            return f"({','.join(map(self._constant, value))})"
        if isinstance(value, frozenset):
            return f"{{{','.join(sorted(map(self._constant, value)))}}}"
        if isinstance(value, str) and len(value) < 64:
            self.reading.words.add(value)
        return hex(value) if type(value) is int else repr(scrubbed(value) if type(value) is str else value)

    def _execute(self, instruction: dis.Instruction) -> None:
        name, argument = instruction.opname, instruction.argval
        if instruction.opcode in dis.hasname:
            self.reading.words.add(argument)
        if name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self.constants[instruction.offset] = argument
            self.stack.append(frozenset({(Step("constant", instruction.offset),)}))
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            self.reading.globals.add(argument)
            self._push(frozenset({(Step("global", argument),)}), _effect(instruction))
        elif name.startswith(("LOAD_FAST", "STORE_FAST")) or name in ("LOAD_DEREF", "LOAD_CLASSDEREF"):
            verbs = [word for word in name.split("_") if word in ("LOAD", "STORE")]  # 3.13 fuses two
            for verb, variable in zip(verbs, argument if len(verbs) > 1 else [argument], strict=True):
                if verb == "LOAD":
                    self._push(self.variables.get(variable, _UNKNOWN))
                else:
                    self.variables[variable] = self._pop_into(variable)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            self._push(_extend(self._pop(), Step("attribute", argument)), _effect(instruction) + 1)
        elif name == "LOAD_SUPER_ATTR":
            self._push(_extend(self._take(3)[2], Step("attribute", argument)), _effect(instruction) + 3)
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            self._push(self._item(*self._take(2)))
        elif name == "FOR_ITER":
            self._push(_extend(self.stack[-1] if self.stack else _UNKNOWN, Step("item", ANY_KEY)))
        elif name.startswith(("STORE_", "DELETE_")):
            self._store(name, argument)
        elif name == "KW_NAMES":
            self.keywords = self.code.co_consts[instruction.arg or 0]
        elif name in ("CALL", "CALL_KW"):
            if name == "CALL_KW":
                self.keywords = self._literal(self._pop())
            self._call(argument)
        elif name == "COPY":
            taken = self._take(argument)
            self.stack += [*taken, taken[0]]
        elif name == "SWAP":
            taken = self._take(argument)
            self.stack += [taken[-1], *taken[1:-1], taken[0]]
        else:
            self._other(instruction)

    def _other(self, instruction: dis.Instruction) -> None:
        name, effect = instruction.opname, _effect(instruction)
        if name == "IMPORT_NAME":
            level, names = map(self._literal, self._take(2))
            inner = [f"{instruction.argval}.{each}".lstrip(".") for each in names or ()]
            self.reading.imports.update((level, module) for module in [instruction.argval, *inner])
            self.stack.append(_UNKNOWN)
        elif name.startswith(_NO_RESULT):
            self._take(-effect)
        elif effect > 0 and not name.startswith("UNPACK"):
            self.stack += [_UNKNOWN] * effect
        else:
            taken = self._take(max(1, 1 - effect))
            if name == "BUILD_CONST_KEY_MAP":
                self._mask(zip(self._literal(taken[-1]), taken, strict=False))
            elif name == "BUILD_MAP":
                self._mask(zip(map(self._literal, taken[::2]), taken[1::2], strict=True))
            self._pass(taken)
            self.stack += [_UNKNOWN] * (len(taken) + effect)

    def _store(self, name: str, argument: Any) -> None:
        verb, _, place = name.partition("_")
        if place in ("SUBSCR", "SLICE"):
            owner, key, *_ = self._take(2 if place == "SUBSCR" else 3)
            targets, argument = self._item(owner, key), self._literal(key)
        elif place == "ATTR":
            targets = _extend(self._pop(), Step("attribute", argument))
        elif place == "GLOBAL":
            targets = frozenset({(Step("global", argument),)})
        else:
            is_nonlocal = place == "DEREF" and argument in self.code.co_freevars
            own = frozenset({(Step("local", argument),)})
            targets = self.variables.get(argument, _UNKNOWN) & own if is_nonlocal else _UNKNOWN
        value = self._pop_into(argument) if verb == "STORE" else _UNKNOWN
        self.reading.writes += [(target, value) for target in targets]
        if place != "DEREF":
            self._pass([value])
        if place == "DEREF" and not targets:
            self.variables[argument] = value

    def _call(self, count: int) -> None:
        first, second, *operands = self._take(count + 2)
        keys = [*range(count - len(self.keywords)), *self.keywords]
        arguments: dict[int | str, Operand] = dict(zip(keys, operands, strict=True))
        self.keywords = ()
        self._mask(arguments.items())
        self._pass(operands)
        result = _UNKNOWN
        for callee in first | second:
            self.reading.calls.append(Call(callee, arguments))
            owner, last = frozenset({callee[:-1]}), callee[-1]
            if last == ("attribute", "get") and operands:
                result = self._item(owner, operands[0])
            elif last == ("attribute", "values"):
                result = owner
            elif last == ("global", "type") and operands:
                result = _extend(operands[0], Step("attribute", "__class__"))
            elif last == ("global", "super") and self.code.co_argcount:
                result = self.variables.get(self.code.co_varnames[0], _UNKNOWN)
            elif last == ("global", "setattr") and count == 3:
                targets = _extend(operands[0], Step("attribute", self._literal(operands[1])))
                self.reading.writes += [(target, operands[2]) for target in targets]
        self._push(result)

    def _item(self, owner: Operand, key: Operand) -> Operand:
        literal = self._literal(key)
        return _extend(owner, Step("item", literal if type(literal) in (str, int) else ANY_KEY))

    def _literal(self, operand: Operand) -> Any:
        match list(operand):
            case [(Step("constant", offset),)]:
                return self.constants.get(offset)
        return None

    def _mask(self, named: Any) -> None:
        for name, operand in named:
            # Python 3.13 writes a class's line number into its body.
            if name == "__firstlineno__" or is_credential(name, self._literal(operand)):
                self.masked.update(route[0].key for route in operand if route[0].kind == "constant")

    def _pass(self, operands: list[Operand]) -> None:
        self.reading.passed.update(*operands)

    def _push(self, operand: Operand, slots: int = 1) -> None:
        self.reading.reads |= operand
        self.stack += [*[_UNKNOWN] * (slots - 1), operand]

    def _pop(self) -> Operand:
        return self.stack.pop() if self.stack else _UNKNOWN  # a handler starts with values of its own

    def _pop_into(self, name: Any) -> Operand:
        operand = self._pop()
        self._mask([(name, operand)])
        return operand

    def _take(self, count: int) -> list[Operand]:
        return [self._pop() for _ in range(count)][::-1]


def _effect(instruction: dis.Instruction, jump: bool = False) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _extend(operand: Operand, step: Step) -> Operand:
    return frozenset(
        (*route, step) for route in operand if len(route) < _MAX_STEPS and route[0].kind != "constant"
    )


def _either(one: Operand, other: Operand) -> Operand:
    return one | other if len(one) + len(other) <= _MAX_ROUTES else one
