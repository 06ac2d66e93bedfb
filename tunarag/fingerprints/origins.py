"""Tells the user's own code, which is digested, from installed libraries, which count by name."""

import csv
import re
import site
import sys
import sysconfig
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_PACKAGE = Path(__file__).resolve().parent.parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_own(subject: Any) -> bool:
    """Whether a function, class or module was written by the user."""
    if type(subject) is FunctionType:
        return _is_own_file(subject.__code__.co_filename)
    return _is_own_module(subject) if isinstance(subject, ModuleType) else _is_own_class(subject)


@lru_cache(maxsize=4096)
def _is_own_class(kind: type) -> bool:
    if not kind.__flags__ & 1 << 9:  # not a heap type, so written in C
        return False
    return kind.__module__ not in sys.modules or _is_own_module(sys.modules[kind.__module__])


def _is_own_module(module: ModuleType) -> bool:
    namespace = object.__getattribute__(module, "__dict__")
    name = namespace.get("__name__", "")
    if file := namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None):
        return name == "__main__" or _is_own_file(file)
    return name.partition(".")[0] not in sys.stdlib_module_names


def qualified_name(subject: Any) -> str:
    """The user's own classes go without their module, which is `__main__` one day and `app` the next."""
    name = str(subject.__qualname__)
    return name if is_own(subject) else f"{subject.__module__}.{name}"


def own_module_code(name: str) -> CodeType | None:
    """The compiled source of one of the user's modules, found without importing it."""
    package, *inner = name.split(".")
    if package in sys.stdlib_module_names:
        return None
    loaded = sys.modules.get(package)
    spec: ModuleSpec | None = loaded.__spec__ if loaded else PathFinder.find_spec(package)
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if not (spec and isinstance(spec.loader, SourceFileLoader) and _is_own_file(spec.loader.path)):
        return None
    try:
        return compile(Path(spec.loader.path).read_bytes(), spec.loader.path, "exec", dont_inherit=True)
    except (OSError, SyntaxError):  # the import itself will report it
        return None


@cache
def _is_own_file(file: str) -> bool:
    if file.startswith("<"):
        return not file.startswith("<frozen")
    path = Path(file).resolve()
    if path.is_relative_to(_PACKAGE):
        return False
    if {"site-packages", "dist-packages"} & set(path.parts):
        return path in _installed_from_source()
    return not path.is_relative_to(_STANDARD_LIBRARY)


@cache
def _installed_from_source() -> frozenset[Path]:
    """The files installed from a folder or a repository: an application is then still the user's own."""
    return frozenset(
        folder / row[0]
        for folder in (Path(name).resolve() for name in [*site.getsitepackages(), site.getusersitepackages()])
        for origin in folder.glob("*.dist-info/direct_url.json")
        # conda leaves a direct_url.json in the libraries that it builds
        if re.search(rb'"(dir|vcs)_info"', origin.read_bytes()) and not _installed_by_conda(origin.parent)
        for record in origin.parent.glob("RECORD")
        for row in csv.reader(record.read_text(encoding="utf-8").splitlines())
        if row
    )


def _installed_by_conda(distribution: Path) -> bool:
    return any(b"conda" in installer.read_bytes() for installer in distribution.glob("INSTALLER"))
