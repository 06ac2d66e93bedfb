"""Exceptions as data. Providers' errors are read by their shape, so that no SDK is imported."""

import math
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self

from tunarag.errors import TunaRAGError
from tunarag.redaction import redact_text

MAX_MESSAGE = 2_000
MAX_TRACEBACK = 16_000
MAX_RETRY_AFTER = 300.0
_MAX_REDACTED = 64_000

_STATUS_PATHS = (
    ("status_code",),
    ("code",),
    ("status",),
    ("response", "status_code"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
    ("details", "status"),
)
_TRANSIENT_CLASSES = frozenset(
    {
        "APIConnectionError",
        "ClientConnectionError",
        "ClientPayloadError",
        "ConnectionError",
        "NetworkError",
        "RemoteProtocolError",
        "Timeout",
        "TimeoutError",
        "TimeoutException",
    }
)


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a step failed. `message` and `traceback` can hold content: store them, never log or send them."""

    stage: str
    kind: str
    message: str = ""
    traceback: str = ""
    retryable: bool = False
    status: int | None = None
    """The provider's HTTP status."""
    retry_after: float | None = None
    """The seconds that the provider asked us to wait."""

    @classmethod
    def of(cls, error: BaseException, stage: str, secrets: Iterable[str] = ()) -> Self:
        known = tuple(secrets)
        report = traceback.TracebackException.from_exception(error, limit=-40, compact=True)
        trace = "".join(_safe(part, known) for part in report.format())
        answered = next((cause for cause in _causes(error) if _status(cause)), None)
        return cls(
            stage=stage,
            kind=type(error).__name__,
            message=_safe(str(report), known),
            traceback=trace[-MAX_TRACEBACK:],
            retryable=is_retryable(error),
            status=_status(answered),
            retry_after=_retry_after(answered),
        )

    @property
    def rate_limited(self) -> bool:
        return self.status == 429 and self.retryable

    @property
    def summary(self) -> str:
        """Holds no content, so it is safe in logs, events and responses."""
        return f"{self.stage} failed: {self.kind}"


def is_retryable(error: BaseException) -> bool:
    """Whether the same call may succeed later. The outermost error that gives a verdict decides."""
    for cause in _causes(error):
        if isinstance(cause, TunaRAGError):
            return cause.retryable
        if status := _status(cause):
            # OpenAI answers 429 for an empty account too, and no wait cures that.
            return is_transient_status(status) and _dig(cause, "code") != "insufficient_quota"
        if _dig(cause, "is_retryable") is True:
            return True
        if any(kind.__name__ in _TRANSIENT_CLASSES for kind in type(cause).__mro__):
            return True
    return False


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or status >= 500


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting, seen = deque([error]), set()
    while waiting:
        error = waiting.popleft()
        if id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            waiting.extend(error.exceptions)
        if error.__cause__ is not None:
            waiting.append(error.__cause__)


def _dig(value: Any, *path: str) -> Any:
    try:
        for name in path:
            value = value[name] if isinstance(value, Mapping) else getattr(value, name)
    except Exception:  # another library's property can raise anything
        return None
    return value


def _status(error: BaseException | None) -> int | None:
    found = (_dig(error, *path) for path in _STATUS_PATHS)
    return next((int(code) for code in found if isinstance(code, int) and 400 <= code < 600), None)


def _retry_after(error: BaseException | None) -> float | None:
    headers = _dig(error, "response", "headers") or _dig(error, "headers")
    if not hasattr(headers, "items"):
        return None
    text = next((str(value) for name, value in headers.items() if str(name).lower() == "retry-after"), "")
    try:
        seconds = float(text)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return None if math.isnan(seconds) else min(max(seconds, 0.0), MAX_RETRY_AFTER)


def _safe(text: str, secrets: tuple[str, ...]) -> str:
    # Masked before it is shortened, since half a credential would no longer be recognised.
    text = redact_text(text[:_MAX_REDACTED], secrets)
    if len(text) > MAX_MESSAGE:
        text = text[: MAX_MESSAGE - 2] + "…\n"
    # Databases refuse NUL and lone surrogates.
    return text.replace("\0", "?").encode(errors="replace").decode()
