"""Picks the examples that a confirmation may use: those whose question the search never saw."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunarag.datasets.example import DatasetSplit
from tunarag.datasets.keyed import KeyedExample

_QUESTION_FIELDS = "query", "question", "user_input", "input"


def unseen_examples(
    datasets: Sequence[Sequence[KeyedExample]], ran: Iterable[tuple[str, Any]], limit: int
) -> list[KeyedExample]:
    """Each question once, in the order of their keys, which is as good as random and the same in each study.

    `ran` has the key and content of the examples that ran. The others come from the dataset that the
    study ran on: from its held-out splits if it has any.
    """
    keys, asked = set(), set()
    for key, content in ran:
        keys.add(key)
        asked.add(question_key(content))
    examples = max(datasets, key=lambda dataset: sum(example.key in keys for example in dataset))
    pool = [example for example in examples if example.split is not DatasetSplit.OPTIMIZE] or examples
    unseen: list[KeyedExample] = []
    for example in sorted(pool, key=lambda example: example.key):
        if len(unseen) == limit:
            break
        if example.key not in keys and (question := question_key(example.content())) not in asked:
            asked.add(question)
            unseen.append(example)
    return unseen


def question_key(content: Any) -> bytes:
    """Equal for the same question, whatever its id, its reference, its case or its spacing."""
    if isinstance(content, Mapping):
        named = (content[name] for name in _QUESTION_FIELDS if name in content)
        content = next(named, {name: value for name, value in content.items() if name != "id"} or content)
    if isinstance(content, str):
        content = " ".join(content.casefold().split())
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()
