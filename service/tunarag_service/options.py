"""How the service runs. Light to import, since the command line shows these defaults in its help."""

import os
from dataclasses import dataclass
from pathlib import Path

from tunarag.checks import require_integer, require_nonnegative, require_positive
from tunarag.errors import ConfigurationError

MAX_BATCH_SIZE = 100_000  # the contract's


@dataclass(frozen=True, slots=True, kw_only=True)
class ServiceOptions:
    """docs/service.md explains each. The limits are for one process."""

    no_auth: bool = False
    path_prefix: str = ""
    cache: bool = False
    lookahead: int = 0
    dask: str | None = None
    max_spend: float | None = None
    concurrency: int = 128
    max_batch_size: int = 1000
    max_body_bytes: int = 4 * 2**20
    max_queue: int = 10_000
    read_seconds: float = 30.0
    session_seconds: float = 900.0
    shutdown_seconds: float = 20.0
    app: str | None = None
    """Where the tunables came from, kept with each study so that the command line can load them again."""

    def __post_init__(self) -> None:
        try:
            for name in ("concurrency", "max_batch_size", "max_body_bytes", "max_queue"):
                require_integer(name, getattr(self, name), at_least=1)
            require_integer("lookahead", self.lookahead, at_least=0)
            for name in ("read_seconds", "session_seconds", "shutdown_seconds"):
                require_positive(name, getattr(self, name))
            if self.max_spend is not None:
                require_nonnegative("max_spend", self.max_spend)
        except ValueError as error:
            raise ConfigurationError(str(error)) from None
        if self.max_batch_size > MAX_BATCH_SIZE:
            raise ConfigurationError(f"max_batch_size must be at most {MAX_BATCH_SIZE}")
        prefix = self.path_prefix.strip("/")
        object.__setattr__(self, "path_prefix", prefix and f"/{prefix}")


def home() -> Path:
    from tunarag.config import Settings

    return Settings.resolve().home


def database_location(given: str | os.PathLike[str] | None) -> str:
    """A path or URL: the one given, else TUNARAG_DB_PATH, else tunarag.db in the settings' home."""
    if given is not None:
        return os.fspath(given)
    return os.environ.get("TUNARAG_DB_PATH", "").strip() or str(home() / "tunarag.db")
