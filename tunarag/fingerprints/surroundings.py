"""What code takes from files, the environment and imports of its own."""

import os
import re
import sys
from collections.abc import Iterator

from tunarag.fingerprints.bytecode import Reading, read
from tunarag.fingerprints.origins import names, own_module_code
from tunarag.redaction import is_sensitive

_FILE_READERS = names("read_text read_bytes read_csv read_json read_parquet read_excel load_local loadtxt")
_WRITE_MODES = frozenset({"w", "a", "x", "wb", "ab", "xb", "wt", "at"})
_SIGNS_OF_READING = names("read readline readlines load safe_load reader DictReader")
_SETTING_VARIABLE = re.compile(
    r"(?:[A-Z0-9]+_)*(?:MODEL|DEPLOYMENT|PROMPT|TEMPLATE|INSTRUCTION|TEMPERATURE|TOP_[KP]|MAX_TOKEN|CHUNK"
    r"|COLLECTION|INDEX|EMBEDDING|RETRIEVER|RERANK|RERANKER|THRESHOLD)S?(?:_[A-Z0-9]+)*"
)


def reads_files(reading: Reading) -> bool:
    only_writes = reading.words & _WRITE_MODES and not reading.words & _SIGNS_OF_READING
    opens_to_read = "open" in reading.words and not only_writes
    return opens_to_read or bool(reading.words & _FILE_READERS)


def environment_settings(reading: Reading) -> dict[str, str | None]:
    """Other variables, such as a log level or a port, may differ between a run and its resume."""
    mentioned = sorted(reading.words) if reading.words & {"environ", "getenv"} else ()
    return {
        name: os.environ.get(name)
        for name in mentioned
        if _SETTING_VARIABLE.fullmatch(name) and not is_sensitive(name)
    }


def other_surroundings(reading: Reading) -> set[str]:
    """The other variables and the arguments that the code may read. They may matter, or may not."""
    mentioned = reading.words if reading.words & {"environ", "getenv"} else ()
    found = {
        f"{name}={os.environ[name]}" for name in mentioned if name in os.environ and not is_sensitive(name)
    }
    return found | {repr(sys.argv[1:])} if "argv" in reading.words else found


def imported_modules(reading: Reading, package: str, seen: set[str]) -> Iterator[tuple[str, Reading]]:
    """The user's modules that a function imports when it runs, and those that they import."""
    for level, relative in sorted(reading.imports):
        parent = package.rsplit(".", level - 1)[0] if level else ""
        name = f"{parent}.{relative}".strip(".")
        if name not in seen:
            seen.add(name)
            if code := own_module_code(name):
                yield name, read(code)
                is_package = code.co_filename.endswith("__init__.py")
                yield from imported_modules(read(code), name if is_package else name.rpartition(".")[0], seen)
