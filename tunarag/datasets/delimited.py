"""CSV and TSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from tunarag.datasets.columns import Naming
from tunarag.datasets.files import MAX_FILE_BYTES
from tunarag.datasets.records import Record, Source
from tunarag.datasets.tables import (
    HEADER_WITHIN,
    Header,
    Row,
    filled,
    find_header,
    resolve_header,
    rows_below,
    table_records,
)

_TOP_CHARACTERS = 2**18


def delimited_records(text: str, source: Source, naming: Naming, delimiter: str | None) -> Iterator[Record]:
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, not {delimiter!r}")
    if not text.strip():
        raise source.error("the file is empty")
    if "\0" in text[:2]:
        raise source.error("this is not UTF-8 text; save it as UTF-8, or pass its encoding", 1)
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    usual = "\t,;|" if source.name.lower().endswith((".tsv", ".tab")) else ",;\t|"
    delimiter, header = _layout(text[:_TOP_CHARACTERS], delimiter or usual, source, naming)
    positions = resolve_header(header, source, naming)
    rows = list(rows_below(header, filled(_rows(text, delimiter, source, strict=True)), source))
    fix = f"put double quotes around any cell that holds {delimiter!r} or a line break"
    needed = max(positions["query"], positions.get("reference_answer", 0)) + 1
    _check_widths(rows, header, needed, source, fix)
    return table_records(header, rows, source, fix)


def _layout(top: str, delimiters: str, source: Source, naming: Naming) -> tuple[str, Header]:
    """The delimiter under which the header names the most fields."""
    layouts = [
        (delimiter, header)
        for delimiter in delimiters
        for rows in [filled(_rows(top, delimiter, source, strict=False))]
        if (header := find_header(list(islice(rows, HEADER_WITHIN)), naming))
    ]
    if not layouts:
        raise source.error(naming.no_question(), 1)
    return max(layouts, key=lambda layout: (layout[1].fields, len(layout[1].cells)))


def _rows(text: str, delimiter: str, source: Source, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise source.error(
            "a cell that opens with a double quote does not end with one; "
            'quote the whole cell, and write each quote inside it twice ("")',
            start,
        ) from None


def _check_widths(rows: Sequence[Row], header: Header, needed: int, source: Source, fix: str) -> None:
    """Refuses rows whose cells may have moved to other columns."""
    width = len(header.cells)
    widths = {len(cells) for _, cells in rows}
    # Some programs end every row with a delimiter. An empty extra cell in only some rows is a shift.
    widest = width + 1 if widths == {width + 1} and len(rows) > 1 else width
    for (at, cells), (_, following) in pairwise([*rows, (0, [])]):
        count = len(cells)
        halves = count < width and len(following) < width and count + len(following) == width + 1
        if count > widest or count < needed or halves:
            short = ", and give empty cells their delimiter" if count < width else ""
            raise source.error(f"this row has {count} cells, but the header has {width}; {fix}{short}", at)
