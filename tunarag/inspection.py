"""Looks at objects and modules without running any of their code."""

import sys
from contextlib import suppress
from pathlib import Path
from types import MemberDescriptorType
from typing import Any


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance`, except that a proxy is never asked for its `__class__`."""
    return issubclass(type(value), kinds)


def attributes_of(value: object) -> dict[str, Any]:
    """What an object holds in its dictionary and its slots."""
    found: dict[str, Any] = {}
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            for name, slot in vars(kind).items():
                if type(slot) is MemberDescriptorType:
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    with suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    return found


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
