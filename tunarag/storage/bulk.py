"""Inserts many rows at little cost to the event loop."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Insert

Row = dict[str, Any]
_Converter = Callable[[Any], Any] | None
_ROWS_PER_STATEMENT = 64


class BulkInsert:
    """SQLite's driver gives up the GIL for each row of an executemany, and beside a busy loop it waits
    milliseconds to get it back. So there, many rows share one statement.
    """

    def __init__(self, statement: Insert) -> None:
        self._statement = statement.inline()
        self._prepared: tuple[str, str, list[tuple[str, _Converter]]] | None = None

    def __call__(self, connection: Connection, rows: list[Row]) -> None:
        if connection.dialect.name != "sqlite":
            connection.execute(self._statement, rows)
            return
        head, values, converters = self._prepared = self._prepared or self._prepare(connection, rows[0])
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[start : start + _ROWS_PER_STATEMENT]
            flat: list[Any] = [None] * (len(some) * len(converters))
            for place, (name, convert) in enumerate(converters):
                flat[place :: len(converters)] = _converted([row[name] for row in some], convert)
            connection.exec_driver_sql(head + ", ".join([values] * len(some)), tuple(flat))

    def _prepare(self, connection: Connection, row: Row) -> tuple[str, str, list[tuple[str, _Converter]]]:
        dialect = connection.dialect
        compiled = self._statement.compile(dialect=dialect, column_keys=list(row))
        head, keyword, values = str(compiled).partition(" VALUES ")
        types = [
            (name, compiled.binds[name].type.dialect_impl(dialect)) for name in compiled.positiontup or ()
        ]
        return head + keyword, values, [(name, kind.bind_processor(dialect)) for name, kind in types]


def _converted(values: list[Any], convert: _Converter) -> list[Any]:
    if convert is None:
        return values
    first = values[0]
    if first is values[-1] and all(value is first for value in values):
        return [convert(first)] * len(values)
    return list(map(convert, values))
