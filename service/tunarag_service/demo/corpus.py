"""The demo's documents: the help topics that ship with Python."""

import re
from functools import cache
from pydoc_data.topics import topics

from langchain_core.documents import Document

_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_EMPHASIS = re.compile(r'(?<![\w"*])(\*{1,2})(\w[^*"]*?)\1(?![\w*])')
_RULE = re.compile(r"[-=*~+|]{4,}")


@cache
def documents() -> tuple[Document, ...]:
    """One for each topic. Long topics repeat short ones, so a paragraph stays only in its shortest."""
    seen: set[str] = set()
    found = []
    for name in sorted(topics, key=lambda name: (len(topics[name]), name)):
        paragraphs = [_plain(paragraph) for paragraph in _PARAGRAPH_BREAK.split(topics[name])]
        if text := "\n\n".join(paragraph for paragraph in paragraphs if paragraph and paragraph not in seen):
            found.append(Document(text, metadata={"source": name}))
        seen.update(paragraphs)
    return tuple(found)


def _plain(paragraph: str) -> str:
    return _EMPHASIS.sub(r"\2", " ".join(_RULE.sub(" ", paragraph).split()))
