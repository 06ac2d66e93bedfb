"""Reads a request's body within the limits on size, time, nesting and batch size."""

import asyncio
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from tunarag_service.observing.logs import request_fields
from tunarag_service.options import ServiceOptions
from tunarag_service.serving.messages import Message
from tunarag_service.serving.refusals import Refusal, invalid

M = TypeVar("M", bound=Message)

_BYTES_PER_BRACKET = 32


async def read(request: Request, kind: type[M], options: ServiceOptions) -> tuple[M, int]:
    """The message, and its size in bytes."""
    # A web page can send other types to another site without asking it first.
    if options.no_auth and not request.headers.get("content-type", "").startswith("application/json"):
        raise invalid("Content-Type must be application/json")
    body = await _receive(request, options)
    # Parsed, an empty object takes thirty times its size.
    most = options.max_body_bytes // _BYTES_PER_BRACKET + 2 * options.max_batch_size
    if len(body) > most and body.count(b"{") + body.count(b"[") > most:
        raise invalid(f"the body has over {most} opening brackets; send less or raise --max-body-bytes")
    try:
        data = from_json(body, allow_inf_nan=False)  # it refuses more than 200 levels
    except ValueError as error:
        raise invalid(f"the body is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise invalid("the body must be a JSON object")
    if isinstance(request_id := data.get("request_id"), str):
        request_fields.get()["request_id"] = request_id[:256]
    for name in ("examples", "evaluations"):
        if isinstance(batch := data.get(name), list) and len(batch) > options.max_batch_size:
            raise invalid(
                f"{len(batch)} {name} are over the limit of {options.max_batch_size}; "
                "lower the SDK's batch_size or raise --max-batch-size",
                "BATCH_TOO_LARGE",
            )
    try:
        return kind.model_validate(data), len(body)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)[:5]
        raise invalid("; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in faults)) from None


async def _receive(request: Request, options: ServiceOptions) -> bytes:
    limit, declared = options.max_body_bytes, request.headers.get("content-length", "")
    size, chunks, more = 0, [], not (declared.isdecimal() and int(declared) > limit)
    try:
        async with asyncio.timeout(options.read_seconds):
            while more:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise invalid("the client left before it had sent the whole body")
                chunks.append(message.get("body", b""))
                size += len(chunks[-1])
                more = size <= limit and message.get("more_body", False)
    except TimeoutError:
        raise Refusal(408, "REQUEST_TIMEOUT", f"the body took over {options.read_seconds:g} s") from None
    if size > limit or not chunks:
        raise Refusal(413, "PAYLOAD_TOO_LARGE", f"the body is over the limit of {limit} bytes")
    return b"".join(chunks)
