"""Finds the header of a table, and pairs each row's cells with it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tunarag.datasets.columns import Naming
from tunarag.datasets.records import Record, Source

Row = tuple[int, list[str]]
HEADER_WITHIN = 50
"""How many rows with content are searched for the header."""


@dataclass(frozen=True, slots=True)
class Header:
    at: int
    cells: list[str]
    fields: int
    """How many fields it names."""


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row[1])))


def find_header(top: Sequence[Row], naming: Naming) -> Header | None:
    """The first row that names a question column, unless that is a title, such as "Questions"."""
    lone = None
    for at, cells in top:
        fields = naming.fields_among(cells)
        if "query" not in fields:
            continue
        header = Header(at, [cell.lstrip("\ufeff").strip() for cell in cells], len(fields))
        if _count(cells) > 1:
            return header
        lone = lone or header
    return lone


def resolve_header(header: Header, source: Source, naming: Naming) -> dict[str, int]:
    """The position of each field's column."""
    positions: dict[str, int] = {}
    for position, name in enumerate(header.cells):
        if name and (first := positions.setdefault(name, position)) != position:
            problem = f"columns {first + 1} and {position + 1} are both named {name!r}; rename one"
            raise source.error(problem, header.at)
    try:
        return {field: positions[name] for field, name in naming.resolve(positions).items()}
    except ValueError as error:
        raise source.error(error, header.at) from None


def rows_below(header: Header, rows: Iterable[Row], source: Source) -> Iterator[Row]:
    """Leaves out titles above the header, and the copies of it that joined files have."""
    # Above a header that is beyond doubt, two cells can be a label and its value.
    named = max(_count(header.cells), 3 if header.fields > 1 else 2)
    last = header.cells[-1]
    for at, cells in rows:
        if at < header.at and _count(cells) >= named:
            problem = f"this looks like an example, but is above the header on {source.unit} {header.at}"
            raise source.error(problem, at)
        repeated = cells[-1].strip() == last and [c.lstrip("\ufeff").strip() for c in cells] == header.cells
        if at > header.at and not repeated:
            yield at, cells


def table_records(header: Header, rows: Iterable[Row], source: Source, fix: str) -> Iterator[Record]:
    """`fix` says what to do about a cell to the right of the last named column."""
    width = max(position for position, name in enumerate(header.cells, 1) if name)
    names = [name or f"column {position}" for position, name in enumerate(header.cells[:width], 1)]
    blanks = dict.fromkeys(names, "")  # the first record names every column, even if its row is short
    for at, cells in rows:
        if len(cells) > width and _count(cells[width:]):
            raise source.error(f"there is a cell beyond the header's {width} columns; {fix}", at)
        yield at, blanks | dict(zip(names, cells, strict=False))
        blanks = {}


def _count(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
