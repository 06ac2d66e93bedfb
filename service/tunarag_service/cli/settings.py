"""A candidate's settings as Python, without its credentials."""

import ast
from collections.abc import Mapping
from typing import Any

from tunarag.candidates import stored_value, value_key
from tunarag.domain import Candidate
from tunarag.redaction import redact, redact_text
from tunarag.search.parameters import Categorical
from tunarag.search.space import SearchSpace
from tunarag_service.cli.formats import one_line

CELL_WIDTH = 24
_COMMENT_WIDTH = 40


def literal(name: str, value: Any) -> str:
    """An object has no literal, so it is described."""
    masked = redact(value, key=name)
    return redact_text(repr(masked if _is_literal(masked) else stored_value(name, value)))


def cell(name: str, value: Any, width: int = CELL_WIDTH) -> str:
    if isinstance(value, float) and literal(name, value) == repr(value):
        return f"{value:.4g}"
    text = literal(name, value)
    return one_line(text[1:-1] if text[0] in "'\"" else text, width)


def inline(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={cell(name, value)}" for name, value in parameters.items())


def block(candidate: Candidate, defaults: Candidate | None = None, space: SearchSpace | None = None) -> str:
    """A dict to paste. Its comments give the default where that differs, and the place of a hidden choice."""
    lines = []
    for name, value in candidate.parameters.items():
        shown, comments = literal(name, value), []
        if space and shown != repr(value) and isinstance(choices := space.parameters.get(name), Categorical):
            keys = [value_key(name, choice) for choice in choices.values]
            if (key := value_key(name, value)) in keys:
                comments.append(f"choice {keys.index(key) + 1} of {len(keys)}")
        if defaults and (usual := literal(name, defaults.parameters.get(name))) != shown:
            comments.append(f"default: {one_line(usual, _COMMENT_WIDTH)}")
        lines.append(f"    {name!r}: {shown}," + (f"  # {'; '.join(comments)}" if comments else ""))
    return "\n".join(["{", *lines, "}"])


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (TypeError, ValueError, SyntaxError):
        return False
