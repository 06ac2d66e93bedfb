"""Settings, resolved from defaults, a TOML file, the environment and overrides, in that order."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from platformdirs import user_data_path

from tunarag.checks import is_integer, is_number
from tunarag.errors import ConfigurationError


class CachePolicy(StrEnum):
    OFF = "off"
    READ_ONLY = "read_only"
    WRITE_ONLY = "write_only"
    READ_WRITE = "read_write"


_UNDER_HOME = {"db_path": "experiments.db", "cache_dir": "cache", "artifact_dir": "artifacts"}
_EXPECTED = {
    int: "an integer",
    float: "a number",
    Path: "a path",
    CachePolicy: f"one of {', '.join(CachePolicy)}",
}


@dataclass(frozen=True, slots=True)
class Settings:
    """How a study runs. Holds no credentials, so it is safe to store."""

    home: Path
    db_path: Path
    cache_dir: Path
    artifact_dir: Path
    max_trials: int = 25
    concurrency: int = 4
    sample_concurrency: int = 8
    seed: int = 0
    max_retries: int = 2
    sample_timeout_seconds: float = 60.0
    trial_timeout_seconds: float = 300.0
    cache_policy: CachePolicy = CachePolicy.READ_WRITE
    max_miss_rate: float = dataclasses.field(default=0.1, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("max_trials", "concurrency", "sample_concurrency"):
            if not is_integer(getattr(self, name)) or getattr(self, name) < 1:
                raise ConfigurationError(f"{name} must be positive, and an integer")
        if not is_integer(self.max_retries) or self.max_retries < 0:
            raise ConfigurationError("max_retries must be a nonnegative integer")
        for name in ("sample_timeout_seconds", "trial_timeout_seconds"):
            if not is_number(getattr(self, name)) or getattr(self, name) <= 0:
                raise ConfigurationError(f"{name} must be a positive finite number")
        if not is_number(self.max_miss_rate) or not 0 <= self.max_miss_rate <= 1:
            raise ConfigurationError("max_miss_rate must be between 0 and 1")

    @classmethod
    def resolve(
        cls,
        *,
        overrides: Mapping[str, Any] | None = None,
        config_path: str | os.PathLike[str] | None = None,
        environ: Mapping[str, str] | None = None,
    ) -> Self:
        """Never reads `.env` or a provider's key, and creates no directory."""
        environ = os.environ if environ is None else environ
        kinds = {field.name: field.type for field in dataclasses.fields(cls)}
        from_environment = {
            name: text for name in kinds if (text := environ.get(f"TUNARAG_{name.upper()}", "").strip())
        }
        given: dict[str, Any] = {}
        for source, values in (
            (str(config_path), _read_table(config_path) if config_path is not None else {}),
            ("the environment", from_environment),
            ("overrides", overrides or {}),
        ):
            if unknown := sorted(set(values) - set(kinds)):
                raise ConfigurationError(
                    f"unknown TunaRAG configuration keys in {source}: {', '.join(unknown)}",
                    details={"keys": unknown},
                )
            given.update({name: _parse(name, kinds[name], value, source) for name, value in values.items()})
        home = given.setdefault("home", user_data_path("tunarag", appauthor=False))
        return cls(**{**{name: home / leaf for name, leaf in _UNDER_HOME.items()}, **given})

    def as_dict(self) -> dict[str, Any]:
        """The V0.3 keys, and `max_miss_rate` where it differs from its default."""
        return {
            field.name: value if is_number(value) else str(value)
            for field in dataclasses.fields(self)
            if (value := getattr(self, field.name)) != field.default or not field.kw_only
        }


def _read_table(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig")).get("tunarag")
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"could not read TunaRAG configuration {path}: {error}") from error
    if not isinstance(table, dict):
        raise ConfigurationError(f"{path} has no [tunarag] table")
    return table


def _parse(name: str, kind: Any, value: Any, source: str) -> Any:
    problem = ConfigurationError(f"{name} must be {_EXPECTED[kind]} (set in {source})")
    if isinstance(value, bool) or value == "" or (kind is int and isinstance(value, float) and value % 1):
        raise problem
    try:
        parsed = kind(value)
    except (TypeError, ValueError, OverflowError):
        raise problem from None
    return parsed.expanduser() if isinstance(parsed, Path) else parsed
