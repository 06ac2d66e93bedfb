"""Decides which of an example's relevant items each retrieved document covers."""

import re
from collections.abc import Sequence

from tunarag.datasets.example import normalize_text
from tunarag.evaluation.shapes import Retrieved
from tunarag.evaluation.text import passage_phrase

# Vector stores give these to documents that came without an id.
_GENERATED_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_LONGEST_BARE_ID = 200
_SHORTEST_PIECE = 20


def matches(
    documents: Sequence[Retrieved], ids: Sequence[str], contexts: Sequence[str]
) -> tuple[list[set[str]], int] | None:
    """What each document covers, and how many items are relevant. `None` if the two cannot be compared."""
    wanted = set(ids)
    if wanted:
        found = [wanted.intersection(map(normalize_text, doc.ids or [doc.text or ""])) for doc in documents]
        generated = any(map(_GENERATED_ID.fullmatch, wanted))
        have_ids = any(generated or not _GENERATED_ID.fullmatch(id_) for doc in documents for id_ in doc.ids)
        could_be_ids = all(not doc.ids and len(doc.text or "") <= _LONGEST_BARE_ID for doc in documents)
        if any(found) or have_ids or (could_be_ids and not contexts):
            return found, len(wanted)
    if not contexts or (documents and all(doc.text is None for doc in documents)):
        return None
    passages = set(map(passage_phrase, contexts))
    chunks = [passage_phrase(doc.text or "") for doc in documents]
    return [{passage for passage in passages if _covers(chunk, passage)} for chunk in chunks], len(passages)


def _covers(chunk: str, passage: str) -> bool:
    """Chunking cuts anywhere, so a chunk may hold the passage, lie inside it or straddle its edge."""
    if passage in chunk:
        return True
    least = max(_SHORTEST_PIECE, min(len(chunk), len(passage)) // 2)
    if len(chunk) < least:
        return False
    return chunk in passage or _runs_into(chunk, passage, least) or _runs_into(passage, chunk, least)


def _runs_into(first: str, second: str, least: int) -> bool:
    """Whether `first` ends with at least that many of the opening characters of `second`."""
    start = first.rfind(second[:least])
    return start >= 0 and second.startswith(first[start:])
