"""Versioned collections of examples, and their splits."""

import copy
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from tunarag.checks import is_integer, is_number
from tunarag.datasets.columns import DatasetFieldMap, Naming
from tunarag.datasets.delimited import delimited_records
from tunarag.datasets.example import DatasetSplit, EvaluationExample
from tunarag.datasets.files import StrPath, read_text
from tunarag.datasets.hashing import dataset_version, plain_hash
from tunarag.datasets.json_files import json_records, json_values
from tunarag.datasets.records import Source, read_examples
from tunarag.errors import DatasetError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class SplitRatios:
    """The chance that an example, or a group, lands in each split."""

    optimize: float = 0.8
    validation: float = 0.1
    test: float = 0.1

    def __post_init__(self) -> None:
        shares = (self.optimize, self.validation, self.test)
        if not all(is_number(share) and share >= 0 for share in shares):
            raise ValueError("split ratios must be finite nonnegative numbers")
        if not math.isclose(sum(shares), 1):
            raise ValueError("split ratios must sum to 1")


@dataclass(frozen=True)
class InMemoryDataset(Generic[T]):
    """Examples of any type, under a version that the caller keeps up to date."""

    examples: tuple[T, ...]
    version: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "examples", _not_empty(self.examples))
        if not isinstance(self.version, str) or not self.version.strip():
            raise ValueError("dataset version must not be empty")

    @classmethod
    def from_iterable(cls, examples: Iterable[T], *, version: str) -> Self:
        return cls(tuple(examples), version)

    async def __aiter__(self) -> AsyncIterator[T]:
        for example in self.examples:
            yield example

    def __iter__(self) -> Iterator[T]:
        return iter(self.examples)

    def __len__(self) -> int:
        return len(self.examples)


@dataclass(frozen=True, slots=True, repr=False)
class EvaluationDataset:
    """Examples with unique ids. `version` is a digest of their content, order and splits."""

    examples: tuple[EvaluationExample, ...]
    version: str = field(init=False)

    def __post_init__(self) -> None:
        examples = _not_empty(self.examples)
        seen: dict[str, int] = {}
        for position, example in enumerate(examples, 1):
            if not isinstance(example, EvaluationExample):
                raise TypeError(
                    f"example {position} is a {type(example).__name__}, not an EvaluationExample; "
                    "use from_records for mappings, or InMemoryDataset for other types"
                )
            if (first := seen.setdefault(example.id, position)) != position:
                raise ValueError(f"dataset example ids must be unique, but {first} and {position} share one")
        object.__setattr__(self, "examples", examples)
        object.__setattr__(self, "version", dataset_version(examples))

    @classmethod
    def from_records(
        cls,
        records: Iterable[Mapping[str, Any]],
        *,
        field_map: DatasetFieldMap | None = None,
        source: str = "records",
    ) -> Self:
        return cls(read_examples(enumerate(records, 1), Source(source, "record"), Naming(field_map)))

    @classmethod
    def from_file(
        cls, path: StrPath, *, field_map: DatasetFieldMap | None = None, encoding: str | None = None
    ) -> Self:
        """Reads CSV, TSV, JSON, JSON Lines or Excel, as the file's extension says."""
        match Path(path).suffix.lower():
            case ".csv" | ".tsv" | ".tab" | ".txt":
                return cls.from_csv(path, field_map=field_map, encoding=encoding)
            case ".json":
                return cls.from_json(path, field_map=field_map, encoding=encoding)
            case ".jsonl" | ".ndjson":
                return cls.from_jsonl(path, field_map=field_map, encoding=encoding)
            case ".xlsx" | ".xlsm":
                return cls.from_excel(path, field_map=field_map)
        raise Source(str(path)).error("unknown kind of file; save it as .csv, .tsv, .json, .jsonl or .xlsx")

    @classmethod
    def from_csv(
        cls,
        path: StrPath,
        *,
        field_map: DatasetFieldMap | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
    ) -> Self:
        """Without a `delimiter`, the header shows whether it is a comma, semicolon, tab or bar."""
        source, naming = Source(str(path)), Naming(field_map)
        records = delimited_records(read_text(path, encoding), source, naming, delimiter)
        return cls(read_examples(records, source, naming))

    @classmethod
    def from_json(
        cls, path: StrPath, *, field_map: DatasetFieldMap | None = None, encoding: str | None = None
    ) -> Self:
        source, naming = Source(str(path)), Naming(field_map)
        return cls(read_examples(json_records(read_text(path, encoding), source, naming), source, naming))

    @classmethod
    def from_jsonl(
        cls, path: StrPath, *, field_map: DatasetFieldMap | None = None, encoding: str | None = None
    ) -> Self:
        source = Source(str(path))
        return cls(read_examples(json_values(read_text(path, encoding), source), source, Naming(field_map)))

    @classmethod
    def from_excel(
        cls, path: StrPath, *, field_map: DatasetFieldMap | None = None, sheet: str | None = None
    ) -> Self:
        """Without a `sheet`, reads the one visible sheet that has a question column."""
        from tunarag.datasets.excel import sheet_records  # openpyxl is slow to import

        naming = Naming(field_map)
        return cls(read_examples(*sheet_records(path, naming, sheet), naming))

    def with_splits(
        self, *, seed: int = 0, ratios: SplitRatios | None = None, group_metadata_key: str | None = None
    ) -> Self:
        """Assigns splits by a hash of each id or group, so adding or reordering examples moves no other."""
        if not is_integer(seed):
            raise TypeError("split seed must be an integer")
        shares = ratios or SplitRatios()
        assigned = []
        for example in self.examples:
            identity = example.id if group_metadata_key is None else _group(example, group_metadata_key)
            moved = copy.copy(example)  # skips normalising the text again
            object.__setattr__(moved, "split", _split_of(identity, int(seed), shares))
            assigned.append(moved)
        return type(self)(tuple(assigned))

    def select(self, split: DatasetSplit | str) -> Self:
        wanted = DatasetSplit(split)
        examples = tuple(example for example in self.examples if example.split is wanted)
        if not examples:
            raise DatasetError(
                f"selected dataset split is empty: no example is in {wanted.value!r}",
                details={"split": wanted.value},
            )
        return type(self)(examples)

    async def __aiter__(self) -> AsyncIterator[EvaluationExample]:
        for example in self.examples:
            yield example

    def __iter__(self) -> Iterator[EvaluationExample]:
        return iter(self.examples)

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        return f"EvaluationDataset({len(self)} examples, version={self.version!r})"


def _not_empty(examples: Iterable[T]) -> tuple[T, ...]:
    if held := tuple(examples):
        return held
    raise ValueError("dataset must contain at least one example")


def _group(example: EvaluationExample, key: str) -> str:
    group: Any = example.metadata.get(key)
    if isinstance(group, str) or is_integer(group):
        return str(group)
    problem = "is missing" if group is None else "must be a string or integer"
    raise DatasetError(
        f"group metadata {problem}: {key!r} of example {example.id!r}",
        details={"example_id": example.id, "metadata_key": key},
    )


def _split_of(identity: str, seed: int, shares: SplitRatios) -> DatasetSplit:
    digest = plain_hash({"seed": seed, "identity": identity}, "tunarag:dataset-split:v1")
    point = int(digest[:16], 16) / 2**64
    if point < shares.optimize:
        return DatasetSplit.OPTIMIZE
    return DatasetSplit.VALIDATION if point < shares.optimize + shares.validation else DatasetSplit.TEST
