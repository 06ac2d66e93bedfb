"""Bearer tokens: from the environment, or made once and kept in a private file."""

import contextlib
import os
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from tunarag.errors import ConfigurationError
from tunarag_service.options import home

API_TOKEN = "TUNARAG_API_TOKEN"


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    variable: str = API_TOKEN
    file: Path | None = None
    """Where it is kept, unless it was given."""

    def __post_init__(self) -> None:
        if not self.value or not all("!" <= character <= "~" for character in self.value):
            source = self.file or f"the token ({self.variable})"
            raise ConfigurationError(f"{source} must hold ASCII characters without spaces, and not be empty")


def resolve_token(variable: str = API_TOKEN) -> Token:
    """For TUNARAG_API_TOKEN the file is `api-token` in the settings' home."""
    if given := os.environ.get(variable, "").strip():
        return Token(given, variable)
    path = home() / variable.removeprefix("TUNARAG_").lower().replace("_", "-")
    try:
        if not path.exists():
            _create(path)
        return Token(path.read_text(errors="replace").strip(), variable, path)
    except OSError as error:
        raise ConfigurationError(f"cannot keep a token in {path}: {error.strerror}; set {variable}") from None


def _create(path: Path) -> None:
    """Linked into place whole, so that processes which start together all read the same one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(24) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
