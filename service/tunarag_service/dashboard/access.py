"""Who may read the dashboard: the holder of its token, of a cookie signed with it, or of a one-time link."""

import hmac
import os
import secrets
import time

from starlette.requests import Request
from starlette.responses import Response

from tunarag.errors import ConfigurationError
from tunarag_service.tokens import API_TOKEN, Token, resolve_token

UI_TOKEN = "TUNARAG_UI_TOKEN"
SESSION_SECONDS = 7 * 24 * 3600
TICKET_SECONDS = 3600


class Access:
    """A cookie holds only a signed expiry, so every worker accepts it and a new token ends all sessions."""

    def __init__(self, token: str | None = None, api_token: str | None = None) -> None:
        self.token = resolve_token(UI_TOKEN) if token is None else Token(token, UI_TOKEN)
        if self.token.value in (api_token, os.environ.get(API_TOKEN, "").strip()):
            raise ConfigurationError(
                f"{UI_TOKEN} must differ from {API_TOKEN}: the dashboard shows questions and answers, "
                "which a client of the API must not see"
            )
        # Browsers share cookies between ports, and two dashboards must not sign each other out.
        self._cookie = f"tunarag_ui_{self._signature('name')[:8]}"
        self._tickets: dict[str, float] = {}

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(given):
            return True
        expiry, _, signature = request.cookies.get(self._cookie, "").partition(".")
        return _same(signature, self._signature(f"until {expiry}")) and time.time() < int(expiry)

    def is_token(self, given: str) -> bool:
        return _same(given.strip(), self.token.value)

    def new_ticket(self) -> str:
        """For a link. It signs in once, so what history or a log keeps of it opens nothing."""
        ticket = secrets.token_urlsafe(24)
        self._tickets[ticket] = time.time() + TICKET_SECONDS
        return ticket

    def redeem(self, ticket: str) -> bool:
        return time.time() < self._tickets.pop(ticket, 0.0)

    def sign_in(self, response: Response, path: str, *, secure: bool) -> None:
        expiry = int(time.time()) + SESSION_SECONDS
        value = f"{expiry}.{self._signature(f'until {expiry}')}"
        # Lax lets a link from a chat open a study, and no page changes anything.
        response.set_cookie(
            self._cookie, value, SESSION_SECONDS, path=path, secure=secure, httponly=True, samesite="lax"
        )

    def sign_out(self, response: Response, path: str) -> None:
        response.delete_cookie(self._cookie, path=path, httponly=True)

    def _signature(self, text: str) -> str:
        return hmac.new(self.token.value.encode(), text.encode(), "sha256").hexdigest()


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
