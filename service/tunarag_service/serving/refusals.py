"""Why a request, or one item of it, gets no result. No message holds content."""

from typing import Any


class Refusal(Exception):
    """Of a whole request. `extra` goes beside "error" in the body."""

    def __init__(self, status: int, code: str, message: str, /, **extra: Any) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.extra = extra


class CapReached(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__(429, "SPEND_CAP_REACHED", message)


class ShuttingDown(Refusal):
    def __init__(self) -> None:
        super().__init__(503, "SHUTTING_DOWN", "this server is stopping; retry with the same request_id")


class ItemError(Exception):
    """Of one example. The others in its batch go on."""


def invalid(message: str, code: str = "INVALID_REQUEST") -> Refusal:
    return Refusal(400, code, message)
