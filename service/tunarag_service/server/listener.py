"""Where and how the server listens."""

import importlib.util
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

from tunarag.errors import ConfigurationError, MissingOptionalDependencyError

_BACKLOG = 2048
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True, slots=True)
class Listener:
    host: str
    port: int
    certfile: Path | None = None
    keyfile: Path | None = None
    http2: bool = False

    def __post_init__(self) -> None:
        if self.http2 and not importlib.util.find_spec("zttp"):
            raise MissingOptionalDependencyError("--http2", "http2")
        if self.keyfile and not self.certfile:
            raise ConfigurationError("--keyfile needs --certfile")
        if self.certfile:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certfile, self.keyfile, "")
            except OSError as error:
                raise ConfigurationError(
                    f"cannot load the certificate {self.certfile} and its key, which must be PEM files "
                    f"without a password: {error.strerror}"
                ) from None

    def bind(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            bound = socket.create_server((self.host, self.port), family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise ConfigurationError(
                f"cannot listen on {self.host} port {self.port}: {cause}; choose --host or --port"
            ) from None
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return bound

    def url(self, bound: socket.socket) -> str:
        host = _WILDCARDS.get(self.host, self.host)
        scheme = "https" if self.certfile else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}"
