"""The routes under /ui."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl, quote

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from tunarag.errors import StoreError
from tunarag.storage.database import Database
from tunarag_service.dashboard.access import Access
from tunarag_service.dashboard.pages import Pages, View
from tunarag_service.dashboard.rendering import ASSETS, PAGE_POLICY, asset, render
from tunarag_service.dashboard.snapshots import NotFound

PATH = "/ui"
_MAX_FORM_BYTES = 16_384
_HEADERS = {
    "Content-Security-Policy": PAGE_POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def add_dashboard(app: Starlette, database: Database, access: Access) -> None:
    pages = Pages(database)

    def add(path: str, method: str, endpoint: Callable[..., Awaitable[Response]], *given: Any) -> None:
        app.add_route(PATH + path, functools.partial(endpoint, *given), [method], include_in_schema=False)

    add("/static/{name}", "GET", _static)
    add("/login", "GET", _follow_link, access)
    add("/login", "POST", _log_in, access)
    add("/logout", "POST", _log_out, access)
    views: dict[str, Callable[..., View]] = {
        "": pages.studies,
        "/": pages.studies,
        "/studies/{study_id}": pages.study,
        "/studies/{study_id}/errors": pages.errors,
        "/studies/{study_id}/compare": pages.compare,
        "/studies/{study_id}/trials/{sequence}": pages.trial,
        "/samples/{sample_id}": pages.sample,
        "/{path:path}": _nowhere,
    }
    for path, view in views.items():
        add(path, "GET", _show, access, view)


async def _show(access: Access, view: Callable[..., View], request: Request) -> Response:
    if not access.admits(request):
        return await _ask_for_token(request, access, _place(request))
    try:
        template, context = await run_in_threadpool(view, request.query_params, **request.path_params)
    except NotFound as error:
        return await _html(request, "problem.html", 404, title="Not found", message=str(error))
    except StoreError as error:
        return await _html(request, "problem.html", 503, title="The database is away", message=error.message)
    return await _html(request, template, 200, **context)


def _nowhere(query: object, path: str) -> View:
    raise NotFound("There is no such page.")


async def _static(request: Request) -> Response:
    """Open to all, since the login page needs them and they hold nothing of a study."""
    if (name := request.path_params["name"]) not in ASSETS:
        return Response(status_code=404, headers=_HEADERS)
    found = await run_in_threadpool(asset, name)
    headers = _HEADERS | {"Cache-Control": "public, max-age=31536000, immutable"}  # links carry a digest
    return Response(found.text, headers=headers, media_type=found.media_type)


async def _follow_link(access: Access, request: Request) -> Response:
    ticket = request.query_params.get("ticket", "")
    if request.method == "GET" and access.redeem(ticket):
        return _signed_in(request, access, "")
    if access.admits(request):
        return _redirect(request, "")
    return await _ask_for_token(request, access, "", ticket and "That link has been used, or is too old.")


async def _log_in(access: Access, request: Request) -> Response:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            return Response(status_code=413, headers=_HEADERS)
    form = dict(parse_qsl(body.decode("latin-1")))
    if access.is_token(form.get("token", "")):
        return _signed_in(request, access, form.get("next", ""))
    return await _ask_for_token(request, access, form.get("next", ""), "That is not the dashboard's token.")


async def _log_out(access: Access, request: Request) -> Response:
    response = _redirect(request, "")
    access.sign_out(response, _base(request))
    return response


def _signed_in(request: Request, access: Access, place: str) -> Response:
    response = _redirect(request, place)
    access.sign_in(response, _base(request), secure=request.scope["scheme"] == "https")
    return response


async def _ask_for_token(request: Request, access: Access, place: str, problem: str = "") -> Response:
    generated = access.token.file is not None
    response = await _html(request, "login.html", 401, place=place, problem=problem, generated=generated)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _html(request: Request, template: str, status: int, **context: Any) -> Response:
    query = request.query_params.multi_items()
    html = await run_in_threadpool(render, template, base=_base(request), query=query, **context)
    return HTMLResponse(html, status, _HEADERS)


def _redirect(request: Request, place: str) -> Response:
    """Always under the dashboard's own path, whatever the form said."""
    return RedirectResponse(_base(request) + (place if place.startswith(("/", "?")) else ""), 303, _HEADERS)


def _base(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/")) + PATH


def _place(request: Request) -> str:
    """What follows the dashboard's path."""
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    return path.removeprefix(_base(request)) + (query and f"?{query}")
