"""Finds the answer and the retrieved documents in the usual pipeline outputs, without importing a framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunarag.checks import is_integer, is_number

ANSWER_KEYS = ("answer", "final_answer", "generation", "response", "result", "output", "output_text", "text")
# After reranking or filtering comes first: it is what the model saw.
DOCUMENT_KEYS = (
    "reranked_documents",
    "documents",
    "docs",
    "source_documents",
    "retrieved_documents",
    "retrieved_docs",
    "context",
    "contexts",
    "retrieved_contexts",
    "passages",
    "chunks",
    "sources",
)
ID_LIST_KEYS = ("document_ids", "doc_ids", "retrieved_document_ids", "retrieved_ids", "retrieved_context_ids")
_ID_KEYS = ("id", "document_id", "doc_id", "source_id", "source")
_TEXT_KEYS = ("page_content", "text", "content")
_MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class Retrieved:
    """One retrieved document. A chunk can go by several ids: its own and its source's."""

    text: str | None
    ids: tuple[str, ...] = ()


def answer_of(output: Any) -> str | None:
    """The answer in a string, a message, a mapping or object with an answer, or a graph's messages."""
    return _answer(output, _MAX_DEPTH)


def documents_of(output: Any) -> list[Retrieved] | None:
    """The retrieved documents, best first. `None` means that the output has no place for any."""
    if isinstance(output, list | tuple):
        return _from_tools(output) if output and _role(output[-1]) else _documents(output)
    found = (_documents(value) for key in DOCUMENT_KEYS if _is_list(value := _field(output, key)))
    documents = next(found, None)
    ids = next((value for key in ID_LIST_KEYS if _is_list(value := _field(output, key))), None)
    if ids is not None:
        if documents is None or len(documents) != len(ids):
            return [Retrieved(None, (str(id_),)) for id_ in ids]
        return [Retrieved(doc.text, (str(id_), *doc.ids)) for doc, id_ in zip(documents, ids, strict=True)]
    if documents is None and _is_list(messages := _field(output, "messages")):
        return _from_tools(messages)
    return documents


def _answer(output: Any, depth: int) -> str | None:
    if isinstance(output, str):
        return output
    if is_number(output):
        return str(int(output) if output == int(output) else output)
    if output is None or not depth:
        return None
    if _is_list(output):
        # Only the last message can be the answer: a run that ends on a question or a tool result gave none.
        if not output or not (role := _role(output[-1])):
            return None
        return _message_text(output[-1]) if role in ("ai", "assistant", "AIMessageChunk") else ""
    if _role(output):
        return _message_text(output)
    keys = (*ANSWER_KEYS, "messages")
    for key in keys:
        if (answer := _answer(_field(output, key), depth - 1)) is not None:
            return answer
    # A pipeline that says `"answer": None` has declined to answer, which is a wrong answer, not a wrong shape.
    return "" if any(_field(output, key, ...) is None for key in ANSWER_KEYS) else None


def _role(message: Any) -> str | None:
    role = _field(message, "role") or _field(message, "type")
    return role if isinstance(role, str) and _field(message, "content") is not None else None


def _message_text(message: Any) -> str:
    content = _field(message, "content")
    if not _is_list(content):
        return str(content)
    # Reasoning, tool calls and images are blocks of other types.
    texts = (
        block if isinstance(block, str) else _field(block, "type") == "text" and _field(block, "text")
        for block in content
    )
    return "".join(text for text in texts if text)


def _from_tools(messages: Sequence[Any]) -> list[Retrieved]:
    """What an agent's retriever tools gave as artifacts."""
    artifacts = (_field(message, "artifact") for message in messages if _role(message) == "tool")
    return [document for artifact in artifacts if _is_list(artifact) for document in _documents(artifact)]


def _documents(items: Sequence[Any]) -> list[Retrieved]:
    return [_document(item) for item in items]


def _document(item: Any) -> Retrieved:
    if _is_list(item) and len(item) == 2 and is_number(item[1]):  # (document, score)
        item = item[0]
    if isinstance(item, str):
        return Retrieved(item)
    if is_integer(item):
        return Retrieved(None, (str(item),))
    text = next((value for key in _TEXT_KEYS if isinstance(value := _field(item, key), str)), None)
    ids = [_field(holder, key) for holder in (item, _field(item, "metadata")) for key in _ID_KEYS]
    return Retrieved(text, tuple(str(id_) for id_ in ids if id_ is not None))


def _field(holder: Any, name: str, default: Any = None) -> Any:
    return holder.get(name, default) if isinstance(holder, dict | Mapping) else getattr(holder, name, default)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)
