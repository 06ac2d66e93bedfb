"""Reads the usual shapes of outputs and examples, without importing a framework."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from tunarag.checks import is_integer, is_number
from tunarag.datasets.cells import as_answers, as_list, is_blank
from tunarag.datasets.example import normalize_text
from tunarag.datasets.records import ALL_ANSWERS
from tunarag.errors import EvaluationError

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
_MODEL_ROLES = ("ai", "assistant", "AIMessageChunk")
_ROLES = (*_MODEL_ROLES, "human", "user", "system", "tool")
_MAX_DEPTH = 4


@dataclass(frozen=True, slots=True)
class Retrieved:
    """One retrieved document. A chunk can go by several ids: its own and its source's."""

    text: str | None
    ids: tuple[str, ...] = ()


def answer_of(output: Any) -> str | None:
    """The answer in a string, a message, a mapping or object with an answer, or a graph's messages."""
    return _answer(output, _MAX_DEPTH)


def documents_of(output: Any, id_key: str | None = None) -> list[Retrieved] | None:
    """The retrieved documents, best first. `None` means that the output has no place for any."""
    items = _document_items(output)
    id_keys = (id_key,) if id_key else _ID_KEYS
    documents = None if items is None else [_document(item, id_keys) for item in items]
    ids = next((value for key in ID_LIST_KEYS if _is_list(value := _field(output, key))), None)
    if ids is not None:
        if documents is None or len(documents) != len(ids):
            return [Retrieved(None, (str(id_),)) for id_ in ids]
        return [Retrieved(doc.text, (str(id_), *doc.ids)) for doc, id_ in zip(documents, ids, strict=True)]
    return documents


def required_answer(output: Any, metric: str) -> str:
    if (answer := answer_of(output)) is None:
        raise _not_found(metric, "answer", output, '{"answer": text}')
    return answer


def required_documents(output: Any, metric: str, id_key: str | None = None) -> list[Retrieved]:
    if (documents := documents_of(output, id_key)) is None:
        raise _not_found(metric, "retrieved documents", output, '{"answer": text, "documents": [...]}')
    return documents


def question_of(example: Any) -> str:
    if isinstance(example, str):
        return example
    query, question = _example_fields(example, "query", "question")
    return str(query or question)


def references_of(example: Any, *, required: bool = True) -> list[str]:
    """Every right answer. `required` refuses an example whose type has no place for one."""
    [first] = (
        _example_fields(example, "reference_answer") if required else [_field(example, "reference_answer")]
    )
    if is_blank(first):
        return []
    references = as_answers(first, plural=_is_list(first))
    # Only if they belong to this reference, which a caller may have replaced.
    others = _field(_field(example, "metadata"), ALL_ANSWERS)
    listed = [normalize_text(text) for text in as_list(others)] if _is_list(others) else []
    return list(filter(None, listed)) if references and references[0] in listed else references


def relevant_of(example: Any) -> tuple[list[str], list[str]]:
    """The ids of the relevant documents, and the reference contexts."""
    ids, contexts = _example_fields(example, "relevant_document_ids", "reference_contexts")
    return ([] if is_blank(ids) else as_list(ids)), ([] if is_blank(contexts) else as_list(contexts))


def _example_fields(example: Any, *names: str) -> list[Any]:
    if all(_field(example, name, ...) is ... for name in names):
        raise EvaluationError(
            f"a {type(example).__name__} example has no {' or '.join(names)}; "
            "load the examples with EvaluationDataset.from_records",
            stage="evaluation",
        )
    return [_field(example, name) for name in names]


def _not_found(metric: str, what: str, output: Any, shape: str) -> EvaluationError:
    return EvaluationError(
        f"{metric} found no {what} in the pipeline's output, a {type(output).__name__}; "
        f"return {shape}, from the pipeline or from the adapter's output_mapper",
        stage="evaluation",
    )


def _answer(output: Any, depth: int) -> str | None:
    if isinstance(output, str):
        return output
    if isinstance(output, bool):
        return str(output).lower()
    if is_number(output):
        return str(int(output) if output == int(output) else output)
    if output is None or not depth:
        return None
    if _is_list(output):
        # Only the last message can be the answer: a run that ends on a question or a tool result gave none.
        if not output or not (role := _role(output[-1])):
            return None
        return _message_text(output[-1]) if role in _MODEL_ROLES else ""
    if _role(output):
        return _message_text(output)
    for key in (*ANSWER_KEYS, "messages"):
        if (answer := _answer(_field(output, key), depth - 1)) is not None:
            return answer
    # `"answer": None` declines to answer, which is a wrong answer and not a wrong shape.
    return "" if any(_field(output, key, ...) is None for key in ANSWER_KEYS) else None


def _role(message: Any) -> str | None:
    role = _field(message, "role") or _field(message, "type")
    return (
        role
        if isinstance(role, str) and role in _ROLES and _field(message, "content", ...) is not ...
        else None
    )


def _message_text(message: Any) -> str:
    content = _field(message, "content")
    if not _is_list(content):
        return str(content or "")
    # Reasoning, tool calls and images are blocks of other types.
    texts = (
        block if isinstance(block, str) else _field(block, "type") == "text" and _field(block, "text")
        for block in content
    )
    return "".join(text for text in texts if text)


def _document_items(output: Any) -> Sequence[Any] | None:
    if _is_list(output):
        return _artifacts(output) if output and _role(output[-1]) else output
    lists = [value for key in DOCUMENT_KEYS if _is_list(value := _field(output, key))]
    if lists:
        return lists[0]
    return _artifacts(messages) if _is_list(messages := _field(output, "messages")) else None


def _artifacts(messages: Sequence[Any]) -> list[Any] | None:
    """What an agent's retriever tools attached. An agent that called no tool retrieved nothing."""
    results = [_field(message, "artifact") for message in messages if _role(message) == "tool"]
    attached = [artifact for artifact in results if _is_list(artifact)]
    return [item for artifact in attached for item in artifact] if attached or not results else None


def _document(item: Any, id_keys: Sequence[str]) -> Retrieved:
    if _is_list(item) and len(item) == 2 and is_number(item[1]):  # (document, score)
        item = item[0]
    if isinstance(item, str):
        return Retrieved(item)
    if is_integer(item):
        return Retrieved(None, (str(item),))
    text = next((value for key in _TEXT_KEYS if isinstance(value := _field(item, key), str)), None)
    ids = [_field(holder, key) for holder in (item, _field(item, "metadata")) for key in id_keys]
    return Retrieved(text, tuple(str(id_) for id_ in ids if id_ is not None))


def _field(holder: Any, name: str, default: Any = None) -> Any:
    return holder.get(name, default) if isinstance(holder, dict | Mapping) else getattr(holder, name, default)


def _is_list(value: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)
