"""Sends an adapter to processes where the user's own modules are not installed."""

import importlib
import importlib.abc
import importlib.util
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import cloudpickle

from tunarag.errors import ConfigurationError
from tunarag.inspection import is_a
from tunarag.integrations.adapter import Adapter
from tunarag.tunable import Tunable

_NEVER_SENT = ("tunarag", "tunarag_service", "__main__", "__mp_main__")
_THIS_PROCESS = uuid.uuid4().hex
_registry_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Parcel:
    """The adapter travels as a copy, with the code and data that it uses, so workers need none of its files.

    One that holds a client or a lock cannot be copied. A worker then imports the module that declares it.
    """

    pickled: bytes
    obstacle: str | None
    """Why the adapter could not be copied."""
    sources: dict[str, tuple[str, bytes]]
    """The path and text of each of the user's modules, for those that a worker has to import."""
    sender: str = _THIS_PROCESS

    @classmethod
    def of(cls, adapter: Adapter) -> Self:
        modules = dict(_own_modules())
        sources = {name: (str(path), path.read_bytes()) for name, path in modules.items()}
        try:
            return cls(_copy(adapter, list(modules)), None, sources)
        except Exception as error:
            obstacle = str(error)
        for name in modules:
            for place, found in enumerate(_adapters_in(sys.modules[name])):
                if found is adapter:
                    return cls(pickle.dumps(_Declared(name, place)), obstacle, sources)
        try:
            return cls(cloudpickle.dumps(adapter), obstacle, sources)
        except Exception:
            raise ConfigurationError(
                f"the adapter cannot be sent to workers ({obstacle}). Create clients and connections inside "
                "its factory, or declare it at the top level of a module other than the running script"
            ) from None

    def dumps(self, value: Any) -> bytes:
        """Pickles a value so that its types are the ones that the opened adapter knows."""
        return _copy(value, list(self.sources) if self.obstacle is None else [])

    def dumps_output(self, value: Any) -> bytes:
        return bytes(cloudpickle.dumps(value))

    def open(self) -> Adapter:
        """On a worker."""
        if self.sender != _THIS_PROCESS:  # a worker on one of the sender's threads has the real modules
            _SENT.offer(self.sources)
        try:
            adapter: Adapter = pickle.loads(self.pickled)
        except Exception as error:
            if self.obstacle is None:
                raise
            raise ConfigurationError(
                f"{type(error).__name__}: {error}. The worker had to import your module, because the adapter "
                f"cannot be copied ({self.obstacle}). Give it that module's files, or create clients "
                "inside the factory"
            ) from error
        return adapter


class _SentModules(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, bytes]] = {}

    def offer(self, sources: dict[str, tuple[str, bytes]]) -> None:
        """Modules from an earlier parcel give way, since the user may have edited them."""
        with _registry_lock:
            if sources.items() - self.sources.items():
                for name in sources:
                    if getattr(sys.modules.get(name), "__loader__", None) is self:
                        del sys.modules[name]
                self.sources.update(sources)
            if self not in sys.meta_path:
                sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname in self.sources:
            return importlib.util.spec_from_loader(fullname, self)
        if any(name.startswith(f"{fullname}.") for name in self.sources):  # a package without __init__.py
            return PathFinder.find_spec(fullname, path) or ModuleSpec(fullname, None, is_package=True)
        return None

    def get_filename(self, fullname: str) -> str:
        return self.sources[fullname][0]

    def get_data(self, path: str) -> bytes:
        return dict(self.sources.values())[path]


_SENT = _SentModules()


@dataclass(frozen=True, slots=True)
class _Declared:
    module: str
    place: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared, (self.module, self.place)


def _declared(module: str, place: int) -> Adapter:
    return list(_adapters_in(importlib.import_module(module)))[place]


def _adapters_in(module: ModuleType) -> Iterator[Adapter]:
    for value in list(vars(module).values()):
        for item in value if type(value) in (list, tuple) else [value]:
            if is_a(item, Adapter | Tunable):
                yield item.adapter if is_a(item, Tunable) else item


def _own_modules() -> Iterator[tuple[str, Path]]:
    """The loaded modules that come neither from Python nor from a folder of installed packages."""
    folders = [Path(entry) for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    installed = tuple(f"{folder.absolute()}{os.sep}" for folder in (Path(os.__file__).parent, *folders))
    for name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or name != module.__name__ or name.partition(".")[0] in _NEVER_SENT:
            continue
        path = vars(module).get("__file__") or ""
        if path.endswith(".py") and not path.startswith(installed) and Path(path).is_file():
            yield name, Path(path)


def _copy(value: Any, module_names: Sequence[str]) -> bytes:
    with _registry_lock:
        already = cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in module_names if name in sys.modules and name not in already]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(value))
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
