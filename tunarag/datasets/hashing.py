"""Digests of data that is already plain JSON."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from tunarag.datasets.example import EvaluationExample

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def plain_hash(data: Any, namespace: str) -> str:
    """The same digest as `content_hash`, without the walk that makes a value plain."""
    return hashlib.sha256(f"{namespace}\0{_encode(data)}".encode()).hexdigest()


def derived_id(example: EvaluationExample, metadata: Mapping[str, Any]) -> str:
    """The id of an example that was given none, from its fields and this part of its metadata."""
    content = example.semantic_data() | {"metadata": _spelled(metadata)}
    del content["id"]
    return plain_hash(content, "tunarag:example-id:v1")


def _spelled(value: Any) -> Any:
    """Floats as V0.3 wrote them, so that its ids, and the splits that follow from them, stay the same."""
    if isinstance(value, dict):
        return {name: _spelled(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_spelled(item) for item in value]
    return f"{value:.15g}" if isinstance(value, float) else value


def dataset_version(examples: Iterable[EvaluationExample]) -> str:
    """The digest of {"examples": [...], "schema_version": 1}, fed piece by piece to keep memory flat."""
    digest = hashlib.sha256(b'tunarag:dataset:v1\0{"examples":[')
    for position, example in enumerate(examples):
        digest.update((("," if position else "") + _encode(example.semantic_data())).encode())
    digest.update(b'],"schema_version":1}')
    return digest.hexdigest()
