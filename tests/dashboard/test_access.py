import re
import time

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.dashboard.harness import BEARER, TOKEN, dashboard, links
from tests.service.harness import tunable
from tunarag import ConfigurationError
from tunarag_service import ServiceOptions, create_app
from tunarag_service.dashboard import access as access_module
from tunarag_service.dashboard.access import SESSION_SECONDS, TICKET_SECONDS, Access

API = {"Authorization": "Bearer api-token"}


def service(store, ui_token=TOKEN, **options):
    return create_app(
        tunable(), db=store, token="api-token", ui_token=ui_token, options=ServiceOptions(**options)
    )


def visit(app, url="http://127.0.0.1"):
    return TestClient(app, base_url=url)


def travel(monkeypatch, seconds):
    class Later:
        time = staticmethod(lambda: time.time() + seconds)

    monkeypatch.setattr(access_module, "time", Later)


@pytest.mark.parametrize("no_auth", [False, True])
def test_only_the_dashboards_own_token_opens_a_page(finished, no_auth):
    store, result = finished
    client, study = visit(service(store, no_auth=no_auth)), f"/ui/studies/{result.study_id}"
    sample = next(
        link for link in links(client.get(f"{study}/errors", headers=BEARER).text) if "/samples/" in link
    )
    for path in ("/ui", "/ui/", study, f"{study}/errors", f"{study}/compare", f"{study}/trials/0", sample):
        assert client.get(path, headers=BEARER).status_code == 200
        for headers in ({}, API, {"Authorization": "Bearer "}, {"Authorization": b"Bearer \xe9"}):
            refused = client.get(path, headers=headers)
            assert refused.status_code == 401
            assert "secret" not in refused.text and "Support bot" not in refused.text
    assert client.post("/ui/login", data={"token": "api-token"}).status_code == 401
    assert client.get(f"/ui?token={TOKEN}").status_code == 401


def test_neither_its_token_nor_its_cookie_opens_the_api(store):
    client = visit(service(store))
    client.post("/ui/login", data={"token": TOKEN})
    cookie = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
    assert client.get("/metrics", headers={**BEARER, "Cookie": cookie}).status_code == 401


def test_one_token_for_both_is_refused(store, monkeypatch):
    with pytest.raises(ConfigurationError, match="TUNARAG_UI_TOKEN must differ"):
        service(store, ui_token="api-token")
    monkeypatch.setenv("TUNARAG_API_TOKEN", "same")
    monkeypatch.setenv("TUNARAG_UI_TOKEN", "same")
    with pytest.raises(ConfigurationError, match="TUNARAG_UI_TOKEN must differ"):
        Access()


def test_a_token_is_generated_once_when_none_is_set(store, monkeypatch, tmp_path):
    monkeypatch.setenv("TUNARAG_HOME", str(tmp_path))
    clients = [visit(service(store, ui_token=None)) for _ in range(2)]
    headers = {"Authorization": f"Bearer {(tmp_path / 'ui-token').read_text().strip()}"}
    assert [client.get("/ui", headers=headers).status_code for client in clients] == [200, 200]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_guarded_and_does_not_hold_the_token(store, scheme):
    client = visit(dashboard(store), f"{scheme}://127.0.0.1")
    cookie = client.post("/ui/login", data={"token": TOKEN}, follow_redirects=False).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/ui"} <= set(cookie.split("; "))
    assert ("Secure" in cookie) == (scheme == "https")
    assert TOKEN not in cookie
    assert client.get("/ui").status_code == 200
    assert client.post("/ui/logout").status_code == 401


def test_a_cookie_holds_on_other_workers_until_it_expires_or_the_token_changes(store, monkeypatch):
    client = visit(dashboard(store))
    client.post("/ui/login", data={"token": TOKEN})
    [(name, value)] = client.cookies.items()

    def status(value, token=TOKEN):
        return (
            visit(dashboard(store, Access(token)))
            .get("/ui", headers={"Cookie": f"{name}={value}"})
            .status_code
        )

    assert status(value) == 200
    assert [status(value, "another"), status(f"9{value}"), status("soon.x"), status("")] == [401] * 4
    travel(monkeypatch, SESSION_SECONDS + 1)
    assert status(value) == 401


def test_a_link_signs_in_once_and_not_for_long(store, monkeypatch):
    access = Access(TOKEN)
    app, link, stale = (
        dashboard(store, access),
        *(f"/ui/login?ticket={access.new_ticket()}" for _ in range(2)),
    )
    first = visit(app)
    assert first.head(link).status_code == 401  # a link checker does not use it up
    assert [first.get(link).url.path for _ in range(2)] == ["/ui", "/ui"]
    assert "has been used" in visit(app).get(link).text
    travel(monkeypatch, TICKET_SECONDS + 1)
    assert visit(app).get(stale).status_code == 401


@pytest.mark.parametrize(
    "place", ["https://example.invalid", "//example.invalid", "@example.invalid", "/\r\nA: b"]
)
def test_a_login_leads_nowhere_but_the_dashboard(store, place):
    response = visit(dashboard(store)).post(
        "/ui/login", data={"token": TOKEN, "next": place}, follow_redirects=False
    )
    assert re.fullmatch(r"/ui(/\S*)?", response.headers["location"])


def test_an_oversized_login_is_refused(store):
    assert visit(dashboard(store)).post("/ui/login", data={"token": "x" * 20_000}).status_code == 413


@pytest.mark.parametrize("mounted", [False, True])
def test_it_works_under_a_prefix(finished, mounted):
    store, result = finished
    app = Starlette(routes=[Mount("/a/b", service(store))]) if mounted else service(store, path_prefix="/a/b")
    client, wanted = visit(app), f"/a/b/ui/studies/{result.study_id}/compare?trial=1&trial=0"
    form = client.get(wanted).text
    place = re.search(r'name="next"[^>]*value="([^"]*)"', form)[1].replace("&amp;", "&")
    page = client.post(re.search(r'action="([^"]*)"', form)[1], data={"token": TOKEN, "next": place})
    assert (page.status_code, page.url.raw_path.decode()) == (200, wanted)
    paths = set(re.findall(r'(?:href|src)="(/[^"]*)"', page.text))
    assert all(path.startswith("/a/b/ui") for path in paths)
    assert {client.get(path).status_code for path in paths} == {200}


def test_links_keep_a_prefix_that_a_proxy_strips(finished):
    page = visit(service(finished[0], path_prefix="/a/b")).get("/ui", headers=BEARER).text
    assert f"/a/b/ui/studies/{finished[1].study_id}" in links(page)


@pytest.mark.parametrize("headers", [{}, BEARER])
def test_every_page_forbids_inline_code_framing_referrers_and_caching(store, headers):
    for path in ("/ui", "/ui/nothing"):
        given = visit(dashboard(store)).get(path, headers=headers).headers
        policy = given["content-security-policy"]
        assert (
            "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        )
        assert (given["referrer-policy"], given["cache-control"]) == ("no-referrer", "no-store")


def test_only_the_listed_files_are_served(store):
    client = visit(dashboard(store))
    assert client.get("/ui/static/style.css").headers["content-type"].startswith("text/css")
    assert client.get("/ui/static/access.py").status_code == 404
