"""The OpenAPI description, which `python -m tunarag_service.api` prints."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from tunarag_service.api.responses import ErrorResponse
from tunarag_service.serving.messages import EvaluateRequest, ExecuteRequest, KeepAliveRequest, Message

BASE = "/tunables/{tunable}"
_REFERENCE = "#/components/schemas/{model}"
_ANY_REQUEST = {
    401: "The token is missing or wrong.",
    403: "With --no-auth, the Host is not loopback.",
    404: "No such tunable or session.",
    500: "A fault in the service.",
    503: "The database is unavailable, or the server is stopping.",
}
_WITH_BODY = {
    400: "The request is invalid. Nothing was run.",
    408: "The wait is over, or the body came too slowly.",
    413: "The body is too large.",
}
_IDEMPOTENT = {
    409: "The request_id was used with another payload, or its response was pruned.",
    429: "The queue is full, or the spend cap is reached.",
}


def operation(
    name: str, summary: str | None, response: type, body: type[Message] | None, based: bool, filtered: bool
) -> dict[str, Any]:
    """The arguments of `add_api_route`. Routes read their own bodies, to keep to the limits as they do."""
    errors = {**_ANY_REQUEST, **(_WITH_BODY if body else {})}
    if body and "request_id" in body.model_fields:
        errors |= _IDEMPOTENT
    parameters = [_parameter("tunable", "path")] * based + [_parameter("tunable_id", "query")] * filtered
    extra: dict[str, Any] = {"parameters": parameters} if parameters else {}
    if body:
        schema = {"$ref": _REFERENCE.format(model=body.__name__)}
        extra["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {
        "methods": ["POST" if body else "GET"],
        "summary": summary,
        "operation_id": name.replace("-", "_") + "_of_tunable" * based,
        "response_model": response,
        "responses": {code: {"model": ErrorResponse, "description": errors[code]} for code in sorted(errors)},
        "openapi_extra": extra,
    }


def describe(app: FastAPI) -> dict[str, Any]:
    described = get_openapi(title=app.title, version=app.version, summary=app.summary, routes=app.routes)
    bodies: Any = [(kind, "validation") for kind in (ExecuteRequest, EvaluateRequest, KeepAliveRequest)]
    components = described["components"]
    components["schemas"] |= models_json_schema(bodies, ref_template=_REFERENCE)[1]["$defs"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return {**described, "security": [{"token": []}]}


def _parameter(name: str, place: str) -> dict[str, Any]:
    return {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
