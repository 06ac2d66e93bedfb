"""Errors in the contract's shape. The SDK hides their bodies from its user, so each is also logged."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from tunarag.errors import StoreError, TunaRAGError
from tunarag_service.serving.refusals import Refusal

logger = logging.getLogger(__name__)


def error_response(error: Exception) -> JSONResponse:
    refusal = _as_refusal(error)
    fields: dict[str, Any] = {"code": refusal.code}
    if isinstance(error, TunaRAGError):
        fields["cause"] = error.message  # it can name the database, which is not the caller's business
    level = logging.ERROR if refusal.status >= 500 else logging.WARNING
    logger.log(level, refusal.message, extra={"fields": fields}, exc_info=refusal.status == 500 and error)
    body = {"error": {"code": refusal.code, "message": refusal.message[:2048]}, **refusal.extra}
    return JSONResponse(body, refusal.status, _headers(refusal.status, error))


async def handle(_: object, error: Exception) -> JSONResponse:
    return error_response(error)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        status = HTTPStatus(error.status_code)
        return Refusal(status.value, status.name, status.phrase)
    if isinstance(error, StoreError) and error.retryable:
        return Refusal(
            503, "STORE_UNAVAILABLE", "the database is unavailable; retry with the same request_id"
        )
    return Refusal(500, "INTERNAL_ERROR", f"the service failed with {type(error).__name__}; see its log")


def _headers(status: int, error: Exception) -> Mapping[str, str] | None:
    if status == 401:
        return {"WWW-Authenticate": "Bearer"}
    return {"Retry-After": "1"} if status in (429, 503) else getattr(error, "headers", None)
