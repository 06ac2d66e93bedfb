"""Excel workbooks. Every cell becomes text, so a sheet gives the same dataset as its CSV."""

import io
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import islice
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from tunarag.datasets.cells import as_text
from tunarag.datasets.columns import Naming
from tunarag.datasets.files import StrPath, check_size, read_bytes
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
from tunarag.errors import DatasetError

MAX_CELLS = 20_000_000
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def sheet_records(path: StrPath, naming: Naming, sheet: str | None) -> tuple[list[Record], Source]:
    file, data = Source(str(path)), read_bytes(path)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), file)
        book = _Workbook(data, file)
        title, header = _choose(book, naming, sheet, file)
        source = book.source(title)
        resolve_header(header, source, naming)
        rows = rows_below(header, filled(book.rows(title, strict=True)), source)
        return list(table_records(header, rows, source, "give its column a name")), source
    except DatasetError:
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged file
        problem = "is not a readable .xlsx workbook; save it again as .xlsx, without a password"
        raise file.error(problem, cause=type(error).__name__) from None


class _Workbook:
    def __init__(self, data: bytes, file: Source) -> None:
        self._data, self._file = data, file
        self.written: Any = load_workbook(io.BytesIO(data), read_only=True)

    @cached_property
    def _computed(self) -> Any:
        """Formulas' results. They look like empty cells when missing, so they are read on their own."""
        return load_workbook(io.BytesIO(self._data), read_only=True, data_only=True)

    def source(self, title: str) -> Source:
        return Source(f"{self._file.name}, sheet {title!r}", "row")

    def rows(self, title: str, *, strict: bool) -> Iterator[Row]:
        """With `strict`, formulas are looked up, merged cells are filled and a bad cell is an error."""
        source = self.source(title)
        merges = _merges(self.written[title]) if strict else {}
        carried: dict[int, tuple[int, str]] = {}
        computed: Iterator[tuple[int, Any]] | None = None
        for at, cells in _cells(self.written[title], source):
            if strict and any(cell.data_type in "fe" for cell in cells):
                computed = computed or _cells(self._computed[title], source)
                results = next(row for number, row in computed if number == at)
                cells = [_checked(*pair, source) for pair in zip(cells, results, strict=True)]
            texts = [_text(cell) for cell in cells]
            if merges and any(texts):
                _fill_down(at, texts, merges, carried)
            yield at, texts


def _choose(book: _Workbook, naming: Naming, sheet: str | None, file: Source) -> tuple[str, Header]:
    sheets = book.written.worksheets
    titles = [
        one.title for one in sheets if one.title == sheet or (not sheet and one.sheet_state == "visible")
    ]
    if not titles:
        raise file.error(f"has no sheet {sheet!r}, only {[one.title for one in sheets]}")
    found = [
        (title, header)
        for title in titles
        if (
            header := find_header(list(islice(filled(book.rows(title, strict=False)), HEADER_WITHIN)), naming)
        )
    ]
    if not found:
        raise book.source(titles[0]).error(naming.no_question(), 1)
    if len(found) > 1:
        names = " and ".join(repr(title) for title, _ in found)
        raise file.error(f"the sheets {names} all hold questions; choose with from_excel(path, sheet=...)")
    return found[0]


def _cells(sheet: Any, source: Source) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state the wrong ones, and rows would be cut off
    seen = 0
    for at, cells in enumerate(sheet.iter_rows(), 1):
        seen += len(cells) + 1
        if seen > MAX_CELLS:
            raise source.error(f"the sheet spans more than the limit of {MAX_CELLS:,} cells", at)
        yield at, cells


def _checked(cell: Any, result: Any, source: Source) -> Any:
    if result.data_type == "e":
        raise source.error(f"cell {cell.coordinate} shows the error {result.value}; correct it", cell.row)
    if cell.data_type == "f" and result.value is None and result.data_type == "n":
        problem = (
            f"cell {cell.coordinate} is a formula with no stored result; open and save the file in Excel"
        )
        raise source.error(problem, cell.row)
    return result


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return as_text(value) if hasattr(value, "isoformat") else str(value)
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)  # Excel shows 15 digits
    shown = cell.number_format
    if shown.endswith("%"):
        return f"{(number * 100).normalize():f}%"
    return f"{number:f}".zfill(len(shown) if set(shown) == {"0"} else 0)


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and last row of each merged range. openpyxl's streaming mode skips them."""
    merges: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as xml:
        for reference in _MERGED.findall(xml.read()):
            bounds: Any = range_boundaries(reference.decode())
            left, top, _, bottom = bounds
            merges.setdefault(top, []).append((left - 1, bottom))
    return merges


def _fill_down(
    at: int, texts: list[str], merges: dict[int, list[tuple[int, int]]], carried: dict[int, tuple[int, str]]
) -> None:
    """A cell that is merged over several rows belongs to each of them."""
    for column, (last, text) in list(carried.items()):
        if at > last:
            del carried[column]
        else:
            texts.extend([""] * (column + 1 - len(texts)))
            texts[column] = text
    for column, last in merges.get(at, ()):
        if column < len(texts):
            carried[column] = (last, texts[column])
