"""Gives examples of any type the id, content key and split that a study tracks them by."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunarag.checks import is_integer
from tunarag.contracts import Dataset
from tunarag.datasets.example import DatasetSplit, EvaluationExample
from tunarag.datasets.hashing import plain_hash
from tunarag.errors import DatasetError
from tunarag.serialization import storable
from tunarag.threads import in_thread

_NAMESPACE = "tunarag:example"


@dataclass(frozen=True, slots=True)
class KeyedExample:
    """`key` is a digest of the content. It leaves the split out, so a new split repeats no call."""

    id: str
    key: str
    example: Any = dataclasses.field(repr=False, compare=False)
    split: DatasetSplit

    def content(self) -> Any:
        """The example as JSON data for the store and the dashboard, with credentials masked."""
        example = self.example
        return storable(
            _unsplit(example) if isinstance(example, EvaluationExample) else example, other=_shown
        )


def keyed(example: Any, position: int, version: str = "") -> KeyedExample:
    """An example of the user's own type is known by its `id` key or attribute, else by its position."""
    if isinstance(example, KeyedExample):  # a part of a dataset keeps the ids that it had in the whole
        return example
    if isinstance(example, EvaluationExample):
        return KeyedExample(example.id, plain_hash(_unsplit(example), _NAMESPACE), example, example.split)
    own_id = example.get("id") if isinstance(example, Mapping) else getattr(example, "id", None)
    usable = is_integer(own_id) or (isinstance(own_id, str) and own_id.strip())
    key = _key(example, position, version)
    return KeyedExample(str(own_id if usable else position), key, example, DatasetSplit.OPTIMIZE)


async def load_examples(dataset: Dataset) -> list[KeyedExample]:
    """Reads a dataset once. The ids in the result are unique."""
    if not hasattr(dataset, "__aiter__"):
        raise DatasetError(
            f"a {type(dataset).__name__} is not a dataset; "
            "use EvaluationDataset.from_file, EvaluationDataset.from_records or InMemoryDataset"
        )
    examples = [example async for example in dataset]
    if not examples:
        raise DatasetError("dataset must contain at least one example")
    return await in_thread(_keyed_all, examples, str(getattr(dataset, "version", "")))


def _keyed_all(examples: Sequence[Any], version: str) -> list[KeyedExample]:
    items = [keyed(example, position, version) for position, example in enumerate(examples)]
    uses = Counter(item.id for item in items)
    return [
        item if uses[item.id] == 1 else dataclasses.replace(item, id=f"{item.id}#{position}")
        for position, item in enumerate(items)
    ]


def _unsplit(example: EvaluationExample) -> dict[str, Any]:
    content = example.semantic_data()
    del content["split"]
    return content


def _key(example: Any, position: int, version: str) -> str:
    # Both are slow to import, and canonical examples never need them.
    from tunarag.fingerprints import fingerprint_of
    from tunarag.outputs import encode_output

    if (content := encode_output(example)) is not None:
        return hashlib.sha256(content).hexdigest()
    # Objects with hidden content can share a fingerprint. Only the dataset's version vouches for them.
    return plain_hash([fingerprint_of(example).digest, version, position], _NAMESPACE)


def _shown(value: Any) -> Any:
    from tunarag.fingerprints import describe_object

    return describe_object(value)
