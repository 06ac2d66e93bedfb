"""Pickles an adapter's state for a worker process, where plain cloudpickle would break the pipeline."""

import importlib
import io
import pickle
import sys
from typing import Any

import cloudpickle

_MEMORY_SERVICE = "google.adk.memory.in_memory_memory_service"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, adapter: object) -> None:
        super().__init__(file)
        # A graph compares values with module-level `object()` markers, so a copy of one makes it misbehave.
        self._references: dict[int, tuple[str, ...]] = {
            id(value): (module, name)
            for module in list(sys.modules)
            if module.partition(".")[0] == "langgraph"
            for name, value in getattr(sys.modules[module], "__dict__", {}).items()
            if type(value) is object
        }
        self._references[id(adapter)] = ()  # a factory may belong to an object that holds the adapter

    def persistent_id(self, value: Any) -> tuple[str, ...] | None:
        return self._references.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        # It holds a lock. Its memories are kept by user, and each sample is a new one.
        if (type(value).__module__, type(value).__name__) == (_MEMORY_SERVICE, "InMemoryMemoryService"):
            return type(value), ()
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    adapter: object

    def persistent_load(self, reference: tuple[str, ...]) -> Any:
        return getattr(importlib.import_module(reference[0]), reference[1]) if reference else self.adapter


def pack(adapter: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, adapter).dump(vars(adapter))
    return file.getvalue()


def unpack(adapter: object, packed: bytes) -> None:
    unpickler = _Unpickler(io.BytesIO(packed))
    unpickler.adapter = adapter
    vars(adapter).update(unpickler.load())
