"""Finds the tunables in a user's file or module."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from tunarag.errors import ConfigurationError, TunaRAGError
from tunarag.redaction import redact_text
from tunarag.tunable import Tunable

DEMO = "--demo"
"""The APP that stands for the built-in demo."""


def app_reference(app: str) -> str:
    """APP in a form that finds the same file from any directory."""
    source, name = _split(app)
    return str(Path(source).expanduser().resolve()) + (name and f":{name}") if _is_file(source) else app


def load_tunables(app: str) -> list[Tunable]:
    """Each `Tunable` at the top level of a file or module, or in a list there. `APP:name` picks just one."""
    if app == DEMO:
        from tunarag_service.demo import demo_tunable

        return [demo_tunable()]
    source, name = _split(app)
    variables = vars(_import(source))
    if name and name not in variables:
        raise ConfigurationError(f"{source} has no variable {name!r}")
    found = {
        id(item): item
        for value in ([variables[name]] if name else variables.values())
        for item in (value if type(value) in (list, tuple) else [value])
        if isinstance(item, Tunable)
    }
    if not found:
        raise ConfigurationError(f"{app} declares no Tunable; assign one to a variable at its top level")
    return list(found.values())


def _split(app: str) -> tuple[str, str]:
    source, _, name = app.rpartition(":")
    return (source, name) if source and name.isidentifier() else (app, "")


def _is_file(source: str) -> bool:
    return source.endswith(".py") or Path(source).name != source


def _import(source: str) -> ModuleType:
    path = Path(source).expanduser().resolve() if _is_file(source) else None
    if path and not (path.is_file() and path.suffix == ".py"):
        raise ConfigurationError(f"there is no Python file {source}")
    folder = str(path.parent if path else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return _import_file(path) if path else importlib.import_module(source)
    except Exception as error:
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        place = f"{own[0].filename}, line {own[0].lineno}" if own else source
        kind = "" if isinstance(error, TunaRAGError) else f"{type(error).__name__}: "
        raise ConfigurationError(f"cannot load {place}: {kind}{redact_text(str(error))}") from error


def _import_file(path: Path) -> ModuleType:
    """Under the file's own name if that is free, so that its types have the same names however it is run."""
    name = path.stem
    while (loaded := sys.modules.get(name)) is not None:
        if getattr(loaded, "__file__", None) == str(path):
            return loaded
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
