"""Pipeline outputs as bytes, and back again with the same types and values.

The first byte says what follows: text, plain JSON, or JSON in which `{"$": tag, "v": ...}` stands for any
other value. Decoding builds only data types, from modules that are already loaded, and runs no constructor
or validator of theirs.
"""

import base64
import dataclasses
import datetime as dt
import hashlib
import importlib
import json
import math
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from tunarag.domain import Secret
from tunarag.inspection import attributes_of, importable_name, is_model

_SHORTEST_SECRET = 6  # a shorter one would turn up in outputs by chance
MAX_BYTES = 16 * 2**20
MAX_ITEMS = 1_000_000
MAX_DEPTH = 100

_TEXT, _JSON, _TAGGED = b"s", b"j", b"t"
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_dump_sorted = json.JSONEncoder(sort_keys=True, check_circular=False).encode

_WRITTEN_AS_TEXT: dict[str, Callable[[str], Any]] = {
    "date": dt.date.fromisoformat,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "complex": complex,
    "UUID": UUID,
    "PosixPath": Path,
    "WindowsPath": Path,
}
_TEXT_TYPES = (dt.date, Decimal, Fraction, complex, UUID, type(Path()))
_COLLECTIONS: dict[str, Any] = {
    kind.__name__: kind for kind in (tuple, set, frozenset, deque, dict, OrderedDict)
}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
_BASES: tuple[Any, ...] = (str, int, float, tuple, list, dict)
_IMPORTED_ON_DEMAND = (
    "langchain_core.agents.",
    "langchain_core.documents.",
    "langchain_core.messages.",
    "langchain_core.outputs.",
    "langchain_core.prompt_values.",
    "langchain_core.runnables.utils.",
    "google.genai.types.",
)
_FRAMEWORKS = ("langchain_core.", "google.genai.", "google.adk.")
_DIFFERENT_EACH_CALL = frozenset(
    {"id", "tool_call_id", "response_metadata", "response_id", "invocation_id", "timestamp", "create_time"}
)


class _Unstorable(Exception):
    pass


def encode_output(value: Any, secrets: Iterable[str] = ()) -> bytes | None:
    """`None` if the value could not be rebuilt exactly, holds a `Secret` or given secret, or is too big."""
    try:
        if type(value) is str:
            form, text = _TEXT, value
        else:
            encoder = _Encoder()
            text = _dump(encoder.encode(value, 0))
            form = _TAGGED if encoder.tagged else _JSON
    except (_Unstorable, ValueError, RuntimeError):  # a huge integer; a container changed by another thread
        return None
    long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
    if any(secret in text or _dump(secret)[1:-1] in text for secret in long_enough):
        return None
    body = form + text.encode("utf-8", "surrogatepass")
    return body if len(body) <= MAX_BYTES else None


def decode_output(body: bytes) -> Any:
    """Raises `ValueError` if the bytes are damaged, or name a type that is gone or has changed."""
    try:
        return _load(body, _rebuild)
    except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"the stored output cannot be rebuilt: {type(error).__name__}") from error


def readable_output(body: bytes) -> Any:
    """Strict JSON data for display. Needs none of the output's types."""
    return _readable(_load(body))


def output_digest(body: bytes) -> str:
    """Equal for outputs that differ only in key order, or in the ids and times that frameworks add."""
    if body[:1] != _TEXT:
        body = _dump_sorted(_load(body, _essence)).encode()
    return hashlib.sha256(body).hexdigest()


def _load(body: bytes, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    form, text = body[:1], body[1:].decode("utf-8", "surrogatepass")
    if form not in (_TEXT, _JSON, _TAGGED):
        raise ValueError("these bytes are not a stored output")
    return text if form == _TEXT else json.loads(text, object_hook=hook if form == _TAGGED else None)


class _Encoder:
    def __init__(self) -> None:
        self.tagged = False
        self.items = 0
        self.size = 0

    def encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str:
            self.size += len(value)
            return value
        if kind is int or kind is float or kind is bool or value is None:
            return value
        if kind is list:
            self._admit(len(value), depth)
            return [self.encode(item, depth + 1) for item in value]
        if kind is dict and "$" not in value and set(map(type, value)) <= {str}:
            self._admit(len(value), depth, sum(map(len, value)))
            return {key: self.encode(item, depth + 1) for key, item in value.items()}
        self.tagged = True
        node = self._tag(value, kind)
        node["v"] = self.encode(node["v"], depth)
        if kind is set or kind is frozenset:
            node["v"].sort(key=_dump)
        return node

    def _admit(self, items: int, depth: int, size: int = 0) -> None:
        self.items += items
        self.size += size
        if depth > MAX_DEPTH or self.items > MAX_ITEMS or self.size > MAX_BYTES:
            raise _Unstorable

    def _tag(self, value: Any, kind: Any) -> dict[str, Any]:
        name = kind.__name__
        if kind in _TEXT_TYPES:
            return {"$": name, "v": str(value)}
        if _COLLECTIONS.get(name) is kind:
            return {"$": name, "v": _pairs(value) if isinstance(value, dict) else list(value)}
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return {"$": name, "v": _pairs(value), "factory": value.default_factory.__name__}
        if kind is bytes or kind is bytearray:
            return {"$": name, "v": base64.b64encode(value).decode()}
        if kind is dt.datetime or kind is dt.time:
            zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
            return {"$": name, "v": value.isoformat(), "zone": zone, "fold": value.fold}
        if kind is dt.timedelta:
            return {"$": name, "v": [value.days, value.seconds, value.microseconds]}
        if kind is SimpleNamespace:
            return {"$": name, "v": vars(value)}
        if kind.__module__ == "numpy":
            return _tag_numpy(value)
        return _tag_instance(value, kind) | {"type": _name_of(kind)}


def _pairs(mapping: dict[Any, Any]) -> list[list[Any]]:
    return [list(pair) for pair in mapping.items()]


def _tag_numpy(value: Any) -> dict[str, Any]:
    import numpy as np

    is_array = type(value) is np.ndarray
    if not (is_array or isinstance(value, np.generic)) or value.dtype.kind not in "biufcUSMmO":
        raise _Unstorable
    if value.size > MAX_ITEMS or value.dtype.char in "gG":  # Python has no long double
        raise _Unstorable
    flat = np.ravel(value)
    items = (flat.astype("int64") if value.dtype.kind in "Mm" else flat).tolist()
    return {"$": "numpy", "v": items, "dtype": value.dtype.str, "shape": value.shape if is_array else None}


def _tag_instance(value: Any, kind: type) -> dict[str, Any]:
    if isinstance(value, Enum):
        return {"$": "enum", "v": value.value}
    if _is_url(kind):
        return {"$": "url", "v": str(value)}
    if is_model(kind):
        fields = {name: item for name, item in vars(value).items() if name in value.__pydantic_fields__}
        hidden = [value.__pydantic_extra__, value.__pydantic_private__, sorted(value.model_fields_set)]
        return {"$": "model", "v": [fields, *hidden]}
    base = _base_of(kind)
    if base is None and dataclasses.is_dataclass(kind) and kind is not Secret:
        return {"$": "dataclass", "v": attributes_of(value)}
    if base is None or attributes_of(value):
        raise _Unstorable
    return {"$": "subclass", "v": str.__str__(value) if base is str else base(value)}


def _base_of(kind: type) -> Any:
    """The built-in type that holds all of a subclass's data, as a tuple does for a named tuple."""
    if issubclass(kind, OrderedDict | defaultdict):
        return None
    return next((base for base in _BASES if issubclass(kind, base)), None)


def _is_url(kind: type) -> bool:
    return kind.__module__ == "pydantic.networks" and kind.__name__.endswith("Url")


def _name_of(kind: type) -> str:
    name = f"{importable_name(kind.__module__)}:{kind.__qualname__}"
    if _find(name) is not kind:  # as with a class that was defined inside a function
        raise _Unstorable
    return name


def _find(name: str) -> Any:
    module_name, _, qualified = name.partition(":")
    if module_name not in sys.modules and f"{module_name}.".startswith(_IMPORTED_ON_DEMAND):
        try:
            importlib.import_module(module_name)
        except ImportError:
            return None
    is_script = module_name == importable_name("__main__")
    found: Any = sys.modules.get("__main__" if is_script else module_name)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _rebuild(node: dict[str, Any]) -> Any:
    if "$" not in node:
        return node
    tag, value = node["$"], node["v"]
    if "type" in node:
        return _rebuild_instance(tag, node["type"], value)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](value)
    match tag:
        case "defaultdict":
            return defaultdict(_FACTORIES[node["factory"]], value)
        case "bytes":
            return base64.b64decode(value)
        case "bytearray":
            return bytearray(base64.b64decode(value))
        case "datetime" | "time":
            moment = getattr(dt, tag).fromisoformat(value)
            zone = ZoneInfo(node["zone"]) if node["zone"] else moment.tzinfo
            return moment.replace(tzinfo=zone, fold=node["fold"])
        case "timedelta":
            return dt.timedelta(*value)
        case "SimpleNamespace":
            return SimpleNamespace(**value)
        case "numpy":
            import numpy as np

            build: Any = np.fromiter if node["dtype"] == "|O" else np.array
            flat = build(value, dtype=node["dtype"])
            return flat[0] if node["shape"] is None else flat.reshape(node["shape"])
    return _WRITTEN_AS_TEXT[tag](value)


def _rebuild_instance(tag: str, name: str, value: Any) -> Any:
    kind = _find(name)
    if kind is None:
        raise ValueError(f"the stored output needs the type {name}, which is not loaded")
    if (tag == "enum" and issubclass(kind, Enum)) or (tag == "url" and _is_url(kind)):
        return kind(value)
    base = _base_of(kind)
    if tag == "subclass" and isinstance(value, base):
        instance = base.__new__(kind, value)
        if isinstance(value, list | dict):
            base.__init__(instance, value)
        return instance
    if tag == "model" and is_model(kind):
        fields, extra, private, given = value
        added = {key: field for key, field in kind.model_fields.items() if key not in fields}
        if not any(field.is_required() for field in added.values()):
            fields |= {
                key: field.get_default(call_default_factory=True, validated_data=fields)
                for key, field in added.items()
            }
            hidden = {"extra": extra, "private": private, "fields_set": set(given)}
            return _filled(kind, {"__dict__": fields} | {f"__pydantic_{k}__": v for k, v in hidden.items()})
    if tag == "dataclass" and dataclasses.is_dataclass(kind):
        with suppress(AttributeError):  # a slot that is gone
            instance = _filled(kind, value)
            if all(hasattr(instance, field.name) for field in dataclasses.fields(kind) if field.init):
                return instance
    raise ValueError(f"the type {name} has changed since the output was stored")


def _filled(kind: Any, attributes: dict[str, Any]) -> Any:
    instance = object.__new__(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def _readable(node: Any) -> Any:
    if isinstance(node, str):
        return node.encode("utf-8", "replace").decode()
    if isinstance(node, float) and not math.isfinite(node):
        return str(node)
    if isinstance(node, list):
        return [_readable(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {_readable(key): _readable(item) for key, item in node.items()}
    tag, value = node["$"], _readable(node["v"])
    match tag:
        case "dict" | "OrderedDict" | "defaultdict":
            return {key if isinstance(key, str) else _dump(key): item for key, item in value}
        case "model":
            return {key: item for key, item in (value[0] | (value[1] or {})).items() if item is not None}
        case "bytes" | "bytearray":
            return f"<{len(base64.b64decode(value))} bytes>"
        case "timedelta":
            return str(dt.timedelta(*value))
        case "numpy" if not node["shape"]:
            return value[0]
        case "numpy":
            for width in reversed(node["shape"][1:]):
                value = [value[start : start + width] for start in range(0, len(value), width or 1)]
    return value


def _essence(node: dict[str, Any]) -> Any:
    tag = node.get("$")
    if tag == "dict":
        node["v"].sort(key=_dump_sorted)
    elif tag == "model":
        node["v"].pop()  # which fields were given, and which took their defaults
        if node["type"].startswith(_FRAMEWORKS):
            node["v"] = _without_ids(node["v"])
    return node


def _without_ids(node: Any) -> Any:
    if isinstance(node, list):
        return [_without_ids(item) for item in node]
    if not isinstance(node, dict) or "$" in node:
        return node
    return {
        key: item if key in ("metadata", "args", "response") else _without_ids(item)  # the user's own data
        for key, item in node.items()
        if key not in _DIFFERENT_EACH_CALL
    }
