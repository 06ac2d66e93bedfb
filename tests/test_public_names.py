"""The names and signatures that V0.3 programs use. We may add keyword-only parameters with defaults."""

import ast
import dataclasses
import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tunarag

NAMES = Path(__file__).parents[2] / "shared" / "spec" / "tunarag-0.3-names.txt"
HEAD = re.compile(r"(class|dataclass\(frozen\)|enum|protocol) (\w+)(\(.*?\)(?= extends| non-init|  \[|:))?")


def contract():
    """Each entry as (module, first line, indented lines)."""
    text = NAMES.read_text() if NAMES.exists() else ""
    for title, body in re.findall(r"^## (tunarag\S*)\n(.*?)(?=^## )", text, re.M | re.S):
        for entry in re.findall(r"^\S.*(?:\n    .*)*", body, re.M):
            head, *members = [line.strip() for line in entry.splitlines()]
            name = match[2] if (match := HEAD.match(head)) else head.split()[0]
            yield pytest.param(title.removesuffix(".__all__"), name, head, members, id=name)


def assert_accepts(function, listed):
    spec = ast.parse(f"def f{listed.replace('<factory>', '...')}: pass").body[0].args
    ours = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    by_name = {parameter.name: parameter for parameter in ours}
    positional = [p.name for p in ours if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    assert positional[: len(spec.args)] == [arg.arg for arg in spec.args]

    defaults = [None] * (len(spec.args) - len(spec.defaults)) + spec.defaults + spec.kw_defaults
    for arg, default in zip(spec.args + spec.kwonlyargs, defaults, strict=True):
        parameter = by_name.pop(arg.arg)
        assert parameter.kind is not parameter.POSITIONAL_ONLY
        if default is not None and ast.unparse(default) != "...":
            scope = {name: getattr(tunarag, name) for name in re.findall(r"\b[A-Z]\w+(?=\.)", listed)}
            scope |= {"time": __import__("time"), "asyncio": __import__("asyncio")}
            assert parameter.default == eval(ast.unparse(default), scope)
        elif default is not None:
            assert parameter.default is not parameter.empty
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    assert all(added.default is not added.empty or added.kind in variadic for added in by_name.values())


@pytest.mark.parametrize(("module", "name", "head", "members"), list(contract()))
def test_v03_name(module, name, head, members):
    found = getattr(importlib.import_module(module), name)
    kind, _, signature = match.groups() if (match := HEAD.match(head)) else (None, None, None)
    if module == "tunarag":
        assert name in tunarag.__all__
    if kind == "enum":
        assert issubclass(found, str) and issubclass(found, enum.Enum)
        assert {member.name: member.value for member in found} == dict(re.findall(r"(\w+)='(.*?)'", head))
    elif signature:
        assert_accepts(found, signature)
    if kind == "dataclass(frozen)":
        assert dataclasses.is_dataclass(found) and found.__dataclass_params__.frozen
    if "extends TunaRAGError" in head:
        assert issubclass(found, tunarag.TunaRAGError)
    for member in members:
        if method := re.fullmatch(r"(async |classmethod )?(\w+)(\(.*\))", member):
            assert_accepts(getattr(found, method[2]), method[3])
            assert inspect.iscoroutinefunction(getattr(found, method[2])) == (method[1] == "async ")
        elif member.startswith("property "):
            assert isinstance(inspect.getattr_static(found, member.split()[1]), property)
        elif " = " in member:
            attribute, value = member.split(" = ")
            assert getattr(found, attribute) == eval(value, {"ErrorCode": tunarag.ErrorCode})


def test_every_export_loads():
    assert [name for name in tunarag.__all__ if not hasattr(tunarag, name)] == []


def test_importing_loads_nothing_heavy_and_starts_no_thread():
    program = (
        "import sys, threading, tunarag;"
        "heavy = {'numpy', 'sqlalchemy', 'langchain_core'} & set(sys.modules);"
        "print(threading.active_count(), *heavy)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1"]
