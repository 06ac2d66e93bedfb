"""Keys and results of a byte cache."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from tunarag.checks import require_integer
from tunarag.serialization import content_hash

_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}")


class CachePrivacy(StrEnum):
    """A label for the cache's owner. It encrypts nothing."""

    STANDARD = "standard"
    SENSITIVE = "sensitive"
    RESTRICTED = "restricted"


class CacheLookupStatus(StrEnum):
    HIT = "hit"
    MISS = "miss"
    EXPIRED = "expired"
    CORRUPT = "corrupt"
    QUARANTINED = "quarantined"


@dataclass(frozen=True, slots=True)
class CacheKey:
    namespace: str
    digest: str
    format_version: int = 1

    def __post_init__(self) -> None:
        if not _NAMESPACE.fullmatch(self.namespace):
            raise ValueError(
                "cache namespace must use 1-128 safe characters: letters, digits, then also _.:-"
            )
        if len(self.digest) != 64 or self.digest.strip("0123456789abcdef"):
            raise ValueError("cache digest must be a lowercase SHA-256 hex digest")
        require_integer("cache format version", self.format_version, at_least=1)

    @classmethod
    def from_parts(cls, namespace: str, *parts: Any, format_version: int = 1) -> Self:
        digest = content_hash(parts, namespace=f"tunarag:cache:{namespace}:{format_version}")
        return cls(namespace, digest, format_version)


@dataclass(frozen=True, slots=True)
class CacheEntry:
    key: CacheKey
    checksum: str
    privacy: CachePrivacy
    created_at: float
    expires_at: float | None


@dataclass(frozen=True, slots=True)
class CacheLookup:
    """Only a verified hit holds a payload."""

    key: CacheKey
    status: CacheLookupStatus
    payload: bytes | None = None
    checksum: str | None = None
    privacy: CachePrivacy | None = None
    created_at: float | None = None
    expires_at: float | None = None
    reason: str | None = None

    @property
    def is_hit(self) -> bool:
        return self.status is CacheLookupStatus.HIT
