"""One canonical JSON form for values, and the hashes that are built on it."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping, Set
from enum import Enum
from functools import lru_cache
from typing import Any

from tunarag.domain import REDACTED, Secret
from tunarag.redaction import is_sensitive

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def _refuse(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("nonfinite numbers are not supported")
    raise TypeError(f"unsupported canonical value: {type(value).__name__}")


def canonicalize(value: Any, *, other: Callable[[Any], Any] = _refuse) -> Any:
    """Plain JSON data that is equal for equal values. A `Secret` becomes a one-way digest.

    `other` gives the JSON data for a value that has no such form.
    """
    return _plain(value, False, other)


def storable(value: Any, *, other: Callable[[Any], Any] = _refuse) -> Any:
    """Plain JSON data that is safe to keep: secrets and sensitive keys are masked."""
    return _plain(value, True, other)


def canonical_json(value: Any) -> bytes:
    return _encode(canonicalize(value)).encode()


def storage_json(value: Any) -> bytes:
    return _encode(storable(value)).encode()


def content_hash(value: Any, *, namespace: str = "autorag-tuner:v1") -> str:
    return hashlib.sha256(namespace.encode() + b"\0" + canonical_json(value)).hexdigest()


def secret_digest(value: Any) -> str:
    """Tells two secrets apart. It is slow on purpose, so that a stored digest is costly to guess from."""
    return _stretch(canonical_json(value))


@lru_cache(maxsize=1024)
def _stretch(data: bytes) -> str:
    return hashlib.pbkdf2_hmac("sha256", data, b"tunarag:secret", 20_000).hex()


def _named(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """With keys as JSON writes them. It is shorter if two keys collide, or if one has no such form."""
    return {
        str.__str__(key) if isinstance(key, str) else json.dumps(key): item
        for key, item in mapping.items()
        if isinstance(key, str | int | float | None)
    }


def _plain(value: Any, masked: bool, other: Callable[[Any], Any]) -> Any:
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if isinstance(value, Enum):
        return _plain(value.value, masked, other)
    if isinstance(value, float) and math.isfinite(value):
        return float(value) + 0.0  # -0.0 equals 0.0, so both must hash alike
    if isinstance(value, list | tuple):
        return [_plain(item, masked, other) for item in value]
    if isinstance(value, Mapping) and len(named := _named(value)) == len(value):
        return {
            name: REDACTED if masked and is_sensitive(name) else _plain(item, masked, other)
            for name, item in named.items()
        }
    if isinstance(value, Secret):
        hidden = {"$bytes": value.value.hex()} if isinstance(value.value, bytes) else value.value
        return REDACTED if masked else {"$secret": secret_digest(_plain(hidden, False, other))}
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Set):
        return sorted((_plain(item, masked, other) for item in value), key=_encode)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _plain(fields, masked, other)
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist(), masked, other)
    return other(value)
