"""How long work may take, and how often it is tried again."""

from dataclasses import dataclass

from tunarag.checks import require_integer, require_nonnegative, require_positive
from tunarag.failures import is_retryable

_LEASE_MARGIN_SECONDS = 60.0
_DAY_SECONDS = 86_400.0


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """Deadlines and capped exponential back-off. A time-out of `None` is no limit."""

    max_retries: int = 2
    sample_timeout_seconds: float | None = 60.0
    trial_timeout_seconds: float | None = 300.0
    base_delay_seconds: float = 0.5
    max_delay_seconds: float = 30.0

    def __post_init__(self) -> None:
        require_integer("max_retries", self.max_retries, at_least=0)
        for name in ("sample_timeout_seconds", "trial_timeout_seconds"):
            if (seconds := getattr(self, name)) is not None:
                require_positive(name, seconds)
        require_nonnegative("base_delay_seconds", self.base_delay_seconds)
        require_nonnegative("max_delay_seconds", self.max_delay_seconds)
        if self.base_delay_seconds > self.max_delay_seconds:
            raise ValueError("base_delay_seconds must not exceed max_delay_seconds")

    @property
    def max_attempts(self) -> int:
        return self.max_retries + 1

    @property
    def lease_seconds(self) -> float:
        if self.trial_timeout_seconds is None:
            return _DAY_SECONDS
        return self.trial_timeout_seconds + _LEASE_MARGIN_SECONDS

    def delay_before_retry(self, failed_attempt_number: int) -> float:
        """The wait, before jitter, after the attempt with this number. The first attempt is number 0."""
        if failed_attempt_number < 0:
            raise ValueError("failed attempt number must not be negative")
        growth = 2.0 ** min(failed_attempt_number, 1000)  # a larger power overflows
        return min(self.base_delay_seconds * growth, self.max_delay_seconds)

    def is_retryable(self, error: BaseException) -> bool:
        """Whether this is a time-out, a lost connection, or a provider's 408, 429 or 5xx."""
        return is_retryable(error)
