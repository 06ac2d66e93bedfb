"""What every request passes through: the token or host check, the log line, the span and the last resort."""

import hmac
import ipaddress
import logging
import time
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunarag_service.api.errors import error_response
from tunarag_service.observing.logs import request_fields
from tunarag_service.observing.observer import Observer
from tunarag_service.serving.refusals import Refusal

logger = logging.getLogger("tunarag_service.access")

_DASHBOARD = "/ui"  # it shows content, so it has a token of its own
_OPEN = "/healthz"
_QUIET = frozenset({"healthz", "health", "metrics"})


class Gate:
    """Without a token, only requests addressed to loopback pass, which stops DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None, prefix: str, observer: Observer) -> None:
        self._app = app
        self._token = token.encode() if token else None
        self._prefix = prefix
        self._observer = observer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        if self._prefix and not scope.get("root_path"):
            stripped = not f"{scope['path']}/".startswith(f"{self._prefix}/")  # by a proxy
            scope = {**scope, "root_path": self._prefix, "path": self._prefix * stripped + scope["path"]}
        started, status = time.perf_counter(), 0
        fields = {"endpoint": "other"}
        request_fields.set(fields)

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        with self._observer.request_span(scope["headers"]) as span:
            try:
                self._admit(scope)
                await self._app(scope, receive, send_and_note)
            except Exception as error:
                response = error_response(error)
                if not status:
                    await response(scope, receive, send_and_note)
            seconds = time.perf_counter() - started
            self._observer.answered(span, status, seconds, fields)
        if status != 200 or fields["endpoint"] not in _QUIET:
            logger.info("answered", extra={"fields": {"status": status, "ms": round(seconds * 1000, 1)}})

    def _admit(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        if self._token is None:
            if not _names_loopback(headers.get(b"host", b"").decode("latin-1")):
                raise Refusal(
                    403, "FORBIDDEN_HOST", "without a token, the Host must be localhost or its address"
                )
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token):
            return
        path, root = scope["path"], scope.get("root_path", "")
        path = path[len(root) :] if path.startswith(f"{root}/") else path
        if path != _OPEN and not f"{path}/".startswith(f"{_DASHBOARD}/"):
            raise Refusal(401, "UNAUTHORIZED", 'the Authorization header must be "Bearer " and the API token')


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(header: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False
