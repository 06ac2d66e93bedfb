"""Real Chromium, against real servers on loopback."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.dashboard.harness import MARKUP, TOKEN
from tests.service.harness import evaluate_body, execute_body, ids
from tests.support.server import Server
from tunarag_service.dashboard.report import html_report

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(
    CHROMIUM is None,
    reason="Chromium is not installed (Debian: apt-get install chromium)",
)

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]
PATIENCE_MS = 30_000
# Counts the pixels in the colour of the line, so that bare axes do not pass for a chart.
LINE_PIXELS = """canvas => {
  const accent = getComputedStyle(canvas).getPropertyValue("--accent");
  const wanted = accent.match(/\\w\\w/g).map(x => parseInt(x, 16));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let found = 0;
  for (let i = 0; i < data.length; i += 4) found += wanted.every((x, c) => Math.abs(data[i + c] - x) < 8);
  return found;
}"""
APP = """
from tests.service.harness import tunable
rag = tunable()
"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=PATIENCE_MS)
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, on a breach of the policy and on a request to elsewhere."""
    problems, requests = [], []
    with contextlib.closing(browser.new_context(viewport={"width": 1280, "height": 900})) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", lambda message: "status of 401" in message.text or problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", requests.append)
        yield page
        assert problems == []
        assert all(request.url.startswith(("http://127.0.0.1:", "file:")) for request in requests)
        assert not any(TOKEN in request.url or request.headers.get("referer") for request in requests)


@pytest.fixture(scope="module")
def link(finished):
    """What `tunarag dashboard` prints."""
    command = [sys.executable, "-m", "tunarag_service.cli", "dashboard", "--port", "0"]
    env = os.environ | {"TUNARAG_UI_TOKEN": TOKEN, "TUNARAG_DB_PATH": finished[0].database.name}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            printed = "".join(process.stdout.readline() for _ in range(3))
            yield re.search(r"http://\S+", printed)[0]
        finally:
            process.terminate()
        printed += process.stdout.read()
    assert process.returncode == 0
    assert TOKEN not in printed and printed.count("ticket=") == 1


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Dashboard token").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()


def assert_inert(page):
    page.wait_for_load_state()
    expect(page.locator("main")).to_contain_text(MARKUP[:30])
    assert page.evaluate("window.ran") is None
    assert page.locator("main script, img").count() == 0


def assert_drawn(page, *names):
    for name in names:
        canvas = page.locator(f"#chart-{name}").element_handle()
        page.wait_for_function(f"canvas => ({LINE_PIXELS})(canvas) > 200", arg=canvas)


def test_from_the_printed_link_to_a_traceback(page, link):
    page.goto(link)
    assert page.url == link.partition("/login")[0]
    assert page.evaluate("document.cookie") == ""
    assert_inert(page)

    page.get_by_role("link", name="Support bot").click()
    assert_inert(page)
    assert_drawn(page, "progress", "cost")
    expect(page.locator("#effects")).to_contain_text("of the effect")
    for trial in (1, 2, 0):  # the third tick replaces the second best
        page.get_by_label(f"Select trial {trial}").check()
    page.get_by_role("button", name="Compare selected").click()

    expect(page.locator("h1")).to_have_text("Trial 2 against trial 0")
    page.get_by_label("Examples").select_option("search")
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator(".pair")).to_have_count(16)
    assert_inert(page)
    left, right = (side.bounding_box() for side in page.locator(".pair").first.locator(".side").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]

    page.locator(".side", has_text="ValueError").get_by_role("link").click()
    expect(page.locator(".failure pre")).to_contain_text(f"secret-message {MARKUP}")
    assert_inert(page)

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_a_point_opens_its_trial_and_pages_suit_a_dark_phone(page, link, finished):
    study = f"{link.partition('/login')[0]}/studies/{finished[1].study_id}"
    sign_in(page, study)
    assert_drawn(page, "cost")
    point = page.evaluate("Chart.getChart('chart-cost').getDatasetMeta(0).data[0].getCenterPoint()")
    page.locator("#chart-cost").click(position=point)
    expect(page.locator("h1")).to_contain_text("Trial 2")
    assert_inert(page)
    sample = page.locator("tbody a").first.evaluate("link => link.href")

    page.set_viewport_size({"width": 375, "height": 700})
    for url in (link.partition("/login")[0], f"{study}/trials/2", f"{study}/compare", sample, study):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") == 375, url
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    assert_drawn(page, "progress", "cost")


def test_a_report_draws_its_charts_from_a_file(page, finished, tmp_path):
    report = tmp_path / "report.html"
    report.write_text(html_report(finished[0], finished[1].study_id), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert_inert(page)
    assert_drawn(page, "progress", "cost")
    assert requests == [report.as_uri()]


def test_a_served_study_updates_while_it_is_tuned(page, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    with Server(tmp_path, "app.py", "--path-prefix", "/tuning", env={"TUNARAG_UI_TOKEN": TOKEN}) as server:

        def tune(top_k):
            body = execute_body(ids(4), config={"top_k": top_k, "style": "brief"})
            ran = server.client.post("/traigent/v1/execute", json=body).raise_for_status().json()
            server.client.post("/traigent/v1/evaluate", json=evaluate_body(ran)).raise_for_status()

        tune(1)
        sign_in(page, re.search(r"dashboard: (\S+),", server.output)[1])
        expect(page.locator("tbody")).to_contain_text("Traigent")
        page.get_by_role("link", name="rag", exact=True).click()
        expect(page.locator("#sample-count")).to_have_text("4")
        page.get_by_label("Select trial 0").check()
        tune(5)
        expect(page.locator("#sample-count")).to_have_text("8")
        expect(page.locator(".winner h2")).to_contain_text("Trial 1")
        expect(page.get_by_label("Select trial 0")).to_be_checked()
        assert_drawn(page, "progress")
        page.close()
        assert TOKEN not in server.output + server.log
