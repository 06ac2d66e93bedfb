"""Looks at objects and modules without running any of their code."""

import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import MemberDescriptorType
from typing import Any


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, except that a proxy is never asked for its `__class__`."""
    return issubclass(type(value), kinds)


def attributes_of(value: object) -> dict[str, Any]:
    """What an object holds in its dictionary and its slots."""
    found: dict[str, Any] = {}
    kind: type = type(value)
    for name, slot in _slots_of(kind):
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    if kind.__dictoffset__:
        found.update(object.__getattribute__(value, "__dict__"))
    return found


@lru_cache(maxsize=4096)
def _slots_of(kind: type) -> list[tuple[str, MemberDescriptorType]]:
    return [
        (name, slot)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    ]


def class_member(kind: type, name: str) -> Any:
    """A member as it was defined, before any descriptor has run."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def is_model(kind: type) -> bool:
    """Whether this is a pydantic model class."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and pydantic.BaseModel in kind.__mro__


def importable_name(module: str) -> str:
    """The name that a module has when it is imported, even if it is running as a script."""
    if module != "__main__":
        return module
    script = vars(sys.modules[module])
    if script.get("__spec__"):
        return str(script["__spec__"].name)
    return Path(script.get("__file__") or module).stem
