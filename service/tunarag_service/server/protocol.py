"""HTTP/1.1 with limits on a request's head and on the time to send it, which uvicorn lacks."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 65_536
_SECONDS_TO_SAY_SO = 1.0  # a slow body gets its 408 first


class LimitedProtocol(HttpToolsProtocol):
    def __init__(self, read_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._read_seconds = read_seconds + _SECONDS_TO_SAY_SO
        self._cut_off: asyncio.TimerHandle | None = None
        self._head_bytes: int | None = 0
        """None while a body is being read."""
        self._reading = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._cut_off = self.loop.call_later(self._read_seconds, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._reading = True
        super().data_received(data)
        if not self._reading:
            return
        self._cut_off = self._cut_off or self.loop.call_later(self._read_seconds, self.transport.close)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response("The request's head is too large.")

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._reading, self._head_bytes = False, 0
        self._stop_clock()
        super().on_message_complete()

    def shutdown(self) -> None:
        super().shutdown()
        if self.transport.is_closing() and not self.transport.get_write_buffer_size():
            self.transport.abort()  # TLS would wait for a goodbye, which an idle client never sends

    def _stop_clock(self) -> None:
        if self._cut_off:
            self._cut_off.cancel()
        self._cut_off = None
