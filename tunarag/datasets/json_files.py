"""JSON and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tunarag.datasets.cells import SpelledFloat
from tunarag.datasets.columns import Naming
from tunarag.datasets.records import Record, Source

_SPACE = re.compile(r"[\s\ufeff]*")  # joined files keep their byte-order marks


def json_records(text: str, source: Source, naming: Naming) -> list[Record]:
    """An array of records, an object that wraps one, or an object of columns."""
    records = list(json_values(text, source))
    if len(records) != 1 or text.lstrip().startswith("["):
        return records
    at, document = records[0]
    if isinstance(document, dict):
        if arrays := [name for name, value in document.items() if _holds_records(value, naming)]:
            if len(arrays) > 1:
                raise source.error(f"both {arrays[0]!r} and {arrays[1]!r} hold examples; keep one", at)
            return _wrapped(text, arrays[0], source)
        if "query" in naming.fields_among(document) and (rows := _transposed(document)):
            return [(at, row) for row in rows]
    raise source.error("a JSON dataset must be an array of objects, each with a question", at)


def json_values(text: str, source: Source) -> Iterator[Record]:
    """Each top-level value with the line that it starts on. An array gives its items."""
    cursor = _Cursor(text, source)
    while cursor.peek():
        if cursor.peek() == "[":
            yield from cursor.items()
        else:
            yield cursor.value()


class _Cursor:
    """Steps over the outer punctuation, so that each record's line is known. `json` parses the records."""

    def __init__(self, text: str, source: Source) -> None:
        self._text, self._source = text, source
        self._decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=SpelledFloat).raw_decode
        self._index = self._counted = 0
        self._line = 1

    def peek(self) -> str:
        self._index = _SPACE.match(self._text, self._index).end()  # type: ignore[union-attr]
        return self._text[self._index : self._index + 1]

    def take(self, mark: str) -> bool:
        found = self.peek() == mark
        self._index += found
        return found

    def line(self) -> int:
        self.peek()
        self._line += self._text.count("\n", self._counted, self._index)
        self._counted = self._index
        return self._line

    def value(self) -> Record:
        line = self.line()
        try:
            value, self._index = self._decode(self._text, self._index)
        except json.JSONDecodeError as error:
            cut_short = not self._text[error.pos :].strip()
            problem = (
                "the text ends too soon"
                if cut_short
                else f"{error.msg.removesuffix(' at')} at column {error.colno}"
            )
            at = line if cut_short else error.lineno
            raise self._source.error(f"invalid JSON: {problem}", at, cause="JSONDecodeError") from None
        except RecursionError:
            raise self._source.error("the JSON is nested too deeply", line) from None
        except ValueError as error:
            raise self._source.error(error, line) from None
        return line, value

    def items(self) -> Iterator[Record]:
        self.take("[")
        while not self.take("]"):
            yield self.value()
            if not self.take(",") and self.peek() != "]":
                raise self._source.error("invalid JSON: Expecting ',' or ']'", self.line())


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {name!r} appears twice in one object; remove one")
    return made


def _holds_records(value: Any, naming: Naming) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "query" in naming.fields_among(first)


def _wrapped(text: str, name: str, source: Source) -> list[Record]:
    """The items of one array in an object that is known to be valid."""
    cursor = _Cursor(text, source)
    while True:
        cursor.take("{")
        cursor.take(",")
        _, key = cursor.value()
        cursor.take(":")
        if key == name:
            return list(cursor.items())
        cursor.value()


def _transposed(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows from equal columns: lists, as RAGAS has them, or objects by row label, as pandas writes them."""
    cells = [dict(enumerate(column)) if isinstance(column, list) else column for column in columns.values()]
    if not all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return []
    return [{name: column[row] for name, column in zip(columns, cells, strict=True)} for row in cells[0]]
