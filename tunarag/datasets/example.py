"""One question, with what is known about its right answer."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, NoReturn

# Control characters other than tab and line feed, and lone surrogates, which no store can encode.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_MAX_METADATA_DEPTH = 64


class DatasetSplit(StrEnum):
    OPTIMIZE = "optimize"
    VALIDATION = "validation"
    TEST = "test"


class FrozenDict(dict[str, Any]):
    """Read-only, but unlike a mapping proxy it can be copied, pickled and written as JSON."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is read-only")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True, slots=True)
class EvaluationExample:
    """Text is normalised (NFC, LF line ends, no outer space), so equal questions are equal examples."""

    id: str
    query: str
    reference_answer: str | None = None
    reference_contexts: tuple[str, ...] = ()
    relevant_document_ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    split: DatasetSplit = DatasetSplit.OPTIMIZE
    synthetic: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.synthetic, bool):
            raise TypeError("synthetic must be a boolean")
        put = object.__setattr__
        put(self, "id", required_text("id", self.id))
        put(self, "query", required_text("query", self.query))
        if self.reference_answer is not None:
            put(self, "reference_answer", clean_text("reference_answer", self.reference_answer) or None)
        put(self, "reference_contexts", _texts("reference_contexts", self.reference_contexts))
        put(self, "relevant_document_ids", _unique("relevant_document_ids", self.relevant_document_ids))
        put(self, "tags", _unique("tags", self.tags))
        put(self, "metadata", frozen_metadata(self.metadata))
        if not isinstance(self.split, DatasetSplit):
            put(self, "split", DatasetSplit(self.split))

    def semantic_data(self) -> dict[str, Any]:
        """Every field, as data that the `json` module can write."""
        return {
            "id": self.id,
            "query": self.query,
            "reference_answer": self.reference_answer,
            "reference_contexts": self.reference_contexts,
            "relevant_document_ids": self.relevant_document_ids,
            "tags": self.tags,
            "metadata": self.metadata,
            "split": self.split.value,
            "synthetic": self.synthetic,
        }


def normalize_text(text: str) -> str:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text).lstrip("\ufeff").strip()


def clean_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}")
    text = normalize_text(value)
    if not text.isprintable() and (found := _UNSAFE.search(text)):
        raise ValueError(f"{name} holds the control character U+{ord(found[0]):04X}; remove it")
    return text


def required_text(name: str, value: object) -> str:
    if text := clean_text(name, value):
        return text
    raise ValueError(f"{name} must not be empty")


def frozen_metadata(metadata: Mapping[str, Any]) -> FrozenDict:
    if not isinstance(metadata, dict | Mapping):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    frozen: FrozenDict = _frozen(metadata, "metadata", 0)
    return frozen


def _texts(name: str, values: Iterable[str]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError(f"{name} must be a list of texts, not one text")
    return tuple([required_text(f"an item of {name}", value) for value in values])


def _unique(name: str, values: Iterable[str]) -> tuple[str, ...]:
    texts = _texts(name, values)
    if len(set(texts)) < len(texts):
        raise ValueError(f"{name} must be unique, but an item is repeated")
    return texts


def _frozen(value: Any, path: str, depth: int) -> Any:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if value is None or isinstance(value, bool) or type(value) is int:
        return value
    if depth > _MAX_METADATA_DEPTH:
        raise ValueError(f"metadata is nested more than {_MAX_METADATA_DEPTH} deep")
    if isinstance(value, list | tuple):
        return tuple([_frozen(item, path, depth + 1) for item in value])
    if isinstance(value, dict | Mapping):
        if not all(isinstance(name, str) for name in value):
            raise TypeError("metadata keys must be strings")
        return FrozenDict({name: _frozen(item, f"{path}.{name}", depth + 1) for name, item in value.items()})
    if isinstance(value, Integral):
        return int(value)
    if not isinstance(value, Real):
        raise TypeError(f"{path} holds a {type(value).__name__}, which is not JSON data")
    if not math.isfinite(value):
        raise ValueError(f"{path} holds a nonfinite number")
    return float(value) + 0.0  # -0.0 equals 0.0, so both must hash alike
