"""The URLs. Each of the contract's is served at the root, and under each tunable's own base URL."""

import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from tunarag.errors import StoreError
from tunarag.threads import in_thread
from tunarag_service.api import responses
from tunarag_service.api.bodies import read
from tunarag_service.api.description import BASE, operation
from tunarag_service.observing.logs import request_fields
from tunarag_service.serving.messages import EvaluateRequest, ExecuteRequest, KeepAliveRequest, Message
from tunarag_service.serving.refusals import ShuttingDown
from tunarag_service.serving.service import Service

Handler = Callable[[Request, str | None], Awaitable[bytes | dict[str, Any]]]


class _PlainRoute(APIRoute):
    """For an endpoint that takes the request and returns a response: there is nothing to inject."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def add_routes(app: FastAPI, service: Service) -> None:
    def contract(
        name: str, response: type, body: type[Message] | None = None, *, filtered: bool = False
    ) -> Callable[[Handler], None]:
        def add(handler: Handler) -> None:
            async def endpoint(request: Request) -> Response:
                request_fields.get()["endpoint"] = name
                result = await handler(request, request.path_params.get("tunable"))
                return _json(result if isinstance(result, bytes) else to_json(result))

            for base in ("", BASE):
                described = operation(name, handler.__doc__, response, body, bool(base), filtered)
                path = f"{base}/traigent/v1/{name}"
                app.router.add_api_route(path, endpoint, route_class_override=_PlainRoute, **described)

        return add

    @contract("execute", responses.ExecuteResponse, ExecuteRequest)
    async def execute(request: Request, base: str | None) -> bytes:
        """Run one config on a batch of examples."""
        return await service.execute(base, *await read(request, ExecuteRequest, service.options))

    @contract("evaluate", responses.EvaluateResponse, EvaluateRequest)
    async def evaluate(request: Request, base: str | None) -> bytes:
        """Score outputs against targets."""
        return await service.evaluate(base, *await read(request, EvaluateRequest, service.options))

    @contract("keep-alive", responses.KeepAlive, KeepAliveRequest)
    async def keep_alive(request: Request, base: str | None) -> bytes:
        """Extend a session that execute issued."""
        message, _ = await read(request, KeepAliveRequest, service.options)
        return await service.keep_alive(base, message.session_id)

    @contract("health", responses.Health)
    async def health(request: Request, base: str | None) -> dict[str, Any]:
        """Check that the database takes writes."""
        return await service.health(base)

    @contract("capabilities", responses.Capabilities)
    async def capabilities(request: Request, base: str | None) -> dict[str, Any]:
        """List the tunables, features and limits."""
        return service.capabilities(base)

    @contract("config-space", responses.ConfigSpace, filtered=True)
    async def config_space(request: Request, base: str | None) -> dict[str, Any]:
        """Describe one tunable's parameters, constraints and objectives."""
        return service.config_space(base, request.query_params.get("tunable_id") or None)

    @contract("benchmarks", responses.Benchmarks, filtered=True)
    async def benchmarks(request: Request, base: str | None) -> dict[str, Any]:
        """List the ids of the examples that may be run."""
        return await service.benchmarks(base, request.query_params.get("tunable_id") or None)

    @app.get("/healthz", response_model=responses.Liveness, openapi_extra={"security": []})
    async def healthz() -> Response:
        """Whether the process is up and takes work. It needs no token."""
        request_fields.get()["endpoint"] = "healthz"
        if not service.ledger.accepting:
            raise ShuttingDown
        return _json(b'{"status":"ok"}')

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        request_fields.get()["endpoint"] = "metrics"
        totals = {}
        with contextlib.suppress(StoreError):  # the rest matters most during an outage
            totals = await service.totals()
        return Response(await in_thread(service.observer.exposition, totals), media_type=CONTENT_TYPE_LATEST)


def _json(body: bytes) -> Response:
    return Response(body, media_type="application/json")
