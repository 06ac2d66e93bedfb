"""Where the commands write. All text passes through here, and none of it is read as markup or escapes."""

import io
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tunarag_service.cli.formats import inert, one_line

_UNLIMITED = 100_000


class Terminal:
    """Results go to standard output. Progress and warnings go to standard error.

    With `json_only`, whatever else this process or its children write to standard output goes there too.
    """

    def __init__(self, *, json_only: bool = False) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self.json_only = json_only
        self._out = _console(_reserve_stdout() if json_only else sys.stdout)
        self.errors = _console(sys.stderr)
        self._warned: set[str] = set()
        warnings.showwarning = lambda message, *_, **__: self.warn(str(message))
        library = logging.getLogger("tunarag")
        library.handlers, library.propagate = [_Warnings(self)], False

    def say(self, text: str = "", style: str = "") -> None:
        self._out.print(Text(inert(text), style), soft_wrap=True)

    def heading(self, text: str, style: str = "") -> None:
        self.say()
        self.say(one_line(text), f"bold {style}")

    def note(self, text: str, style: str = "") -> None:
        self.errors.print(Text(one_line(text), style), soft_wrap=True)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.note(f"warning: {text}", "yellow")

    def table(
        self, header: Sequence[str] | None, rows: Iterable[Sequence[str]], *, fit: bool = False
    ) -> None:
        """With `fit`, a terminal that is too narrow loses the last columns. Otherwise cells are folded."""
        lines = [list(map(inert, row)) for row in rows]
        names = list(map(one_line, header)) if header else [""] * max(map(len, lines), default=0)
        width = self._out.width if self._out.is_terminal else _UNLIMITED
        table = Table(box=None, show_header=bool(header), header_style="dim", padding=(0, 0, 0, 2))
        used = 0
        for place, name in enumerate(names):
            used += 2 + max(Text(cell).cell_len for cell in (name, *(line[place] for line in lines)))
            if fit and place and used > width:
                break
            table.add_column(Text(name), overflow="fold", no_wrap=place == 0)
        for line in lines:
            table.add_row(*map(Text, line[: len(table.columns)]))
        for segments in self._out.render_lines(table, self._out.options.update_width(width), pad=False):
            text = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            text.rstrip()
            self._out.print(text, soft_wrap=True)

    def json(self, data: Any) -> None:
        json.dump(data, self._out.file, indent=2, sort_keys=True, allow_nan=False)
        print(file=self._out.file, flush=True)


class _Warnings(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal.warn(record.getMessage())


def _console(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False)


def _reserve_stdout() -> TextIO:
    """For the rest of the process, since a pipeline's threads and exit hooks can print after the report."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
