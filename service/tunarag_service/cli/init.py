"""`tunarag init`."""

import csv
import io
import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from tunarag.errors import ConfigurationError

_STARTER = Path(__file__).with_name("starter")


def init(
    folder: Annotated[
        Path, Argument(metavar="FOLDER", help="Where to write. Default: here.", show_default=False)
    ] = Path(),
) -> None:
    """Write a starter app that runs with no key."""
    names = "app.py", "questions.csv", "documents"
    if taken := [str(folder / name) for name in names if os.path.lexists(folder / name)]:
        raise ConfigurationError(f"{taken[0]} exists, so nothing was written; try `tunarag init NEW_FOLDER`")
    from tunarag_service.cli.terminal import Terminal

    files = _files()
    try:
        (folder / "documents").mkdir(parents=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8", newline="") as file:
                file.write(text)
    except OSError as error:
        raise ConfigurationError(f"cannot write {error.filename}: {error.strerror}") from None
    terminal, app = Terminal(), shlex.quote(str(folder / "app.py"))
    purposes = (
        "a keyword search, what to tune in it, and what counts as better",
        "questions with their right answers",
        "what it searches: Python's help topics",
    )
    terminal.say("Wrote", "bold")
    terminal.table(None, [[str(folder / name), text] for name, text in zip(names, purposes, strict=True)])
    terminal.heading("Next")
    terminal.say(f"  tunarag check {app}\n  tunarag optimize {app}")


def _files() -> dict[str, str]:
    from tunarag.datasets.dataset import EvaluationDataset
    from tunarag_service.demo.corpus import documents
    from tunarag_service.demo.tunable import QUESTIONS

    questions = io.StringIO()
    rows = [(each.id, each.query, each.reference_answer) for each in EvaluationDataset.from_jsonl(QUESTIONS)]
    csv.writer(questions).writerows([("id", "question", "answer"), *rows])
    return {
        "app.py": (_STARTER / "app.py").read_text(encoding="utf-8"),
        "questions.csv": questions.getvalue(),
        **{f"documents/{each.metadata['source']}.txt": each.page_content + "\n" for each in documents()},
    }
