"""`list`, `show` and `report`, and `confirm` on a study that was served."""

import contextlib
import csv
import json
import re

import pytest
from fastapi.testclient import TestClient

import tunarag as tr
from tests.cli.launcher import Shell
from tests.cli.shop import PROMPTS, declare
from tunarag_service import create_app
from tunarag_service.options import ServiceOptions


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    with contextlib.closing(Shell(tmp_path_factory.mktemp("tuned")).with_shop()) as shell:
        arguments = "--max-samples=120", "--name", "[/b] :smile: \x1b[2J", "--json"
        shell.report = shell("optimize", "app.py", *arguments, SHOP_FAIL_FROM=4).json
        yield shell


def test_list_shows_a_name_as_text(tuned):
    [_, line] = tuned("list").out.splitlines()
    assert line.split()[:5] == [tuned.report["study_id"][:8], "[/b]", ":smile:", "\\x1b[2J", "completed"]
    assert "better" in line


def test_show_needs_no_app_and_gives_the_same_report(tuned):
    assert tuned("show", tuned.report["study_id"][:6].upper(), "--json").json == tuned.report
    run = tuned("show", PYTHONIOENCODING="ascii")
    assert "Winning settings" in run.out and "'k': 3," in run.out and "\\u202e \\xe9" in run.out
    assert re.search(r"Failed samples\n +\d+ +adapter failed: ValueError", run.out)
    sample = tuned(*run.offered("show")).out
    assert "[/red] question" in sample and "k=4" in sample
    assert re.search(r"Traceback.*app\.py.*ValueError: the index is gone", sample, re.S)


def test_show_gives_a_trial_s_worst_answers_first(tuned):
    best = next(trial for trial in tuned.report["trials"] if trial["rank"] == 1)
    shown = tuned("show", "--trial", best["sequence"], "--limit", 1000).out
    scores = [float(score) for score in re.findall(r"objective (\S+)", shown)]
    assert scores == sorted(scores) and scores[0] < scores[-1] and len(scores) > best["examples"]
    assert "Rank 1 of" in shown and "[bold]x[/nope] :smile: \\x1b[2J\\x9b31m\\u202e é" in shown
    assert tuned("show", best["id"], "--limit", 1000).out == shown


def test_reports_come_in_three_formats(tuned):
    short = tuned.report["study_id"][:8]
    tuned("report", short, "-o", "out.JSON")
    assert json.loads((tuned.folder / "out.JSON").read_text()) == tuned.report
    tuned("report", "--format", "csv")
    with (tuned.folder / f"tunarag-{short}.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) == len(tuned.report["trials"])
    assert tuned("report").out == f"Wrote tunarag-{short}.html\n"
    page = (tuned.folder / f"tunarag-{short}.html").read_text()
    assert "better than the defaults" in page and "hunter2" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "%"], "no study or trial or sample in"),
        (["resume", ""], "no study in"),
        (["show", "--trial", "99"], "has no trial 99"),
        (["show", "--db", "typo.db"], "there is no database at typo.db"),
        (["report", "-o", "out.pdf"], "or give --format"),
        (["report", "-o", "missing/out.csv"], "cannot write missing/out.csv"),
    ],
)
def test_a_bad_argument_is_named(tuned, arguments, message):
    assert message in tuned(*arguments, code=1).error
    assert not (tuned.folder / "typo.db").exists()


def test_the_commands_work_on_postgresql(shop, postgres_url):
    run = shop("optimize", "app.py", "--max-samples=90", "--db", postgres_url, SHOP_FAIL_FROM=4)
    assert "Traceback" in shop(*run.offered("show")).out
    [study] = shop("list", "--json", TUNARAG_DB_PATH=postgres_url).json
    assert study["samples"] == len(shop.calls) == 90
    assert shop("show", study["id"][:10], "--db", postgres_url).out.startswith(run.out.partition("{")[0])
    with_password = shop("show", "--db", postgres_url.replace("@", ":swordfish@")).out
    assert "tunarag report" in with_password and "swordfish" not in with_password


def test_an_empty_home_stays_empty(shell):
    assert "No studies yet" in shell("list").out and shell("list", "--json").json == []
    assert not (shell.root / "home").exists()


def test_an_ambiguous_prefix_is_refused(shell):
    with tr.SQLiteStore(shell.folder / "many.db") as store:
        starts = [store.create_study("s", {}).id[0] for _ in range(17)]
    shared = max(starts, key=starts.count)
    assert "more than one study starts with" in shell("show", shared, "--db", "many.db", code=1).error
    assert "0 trials" in shell("show", "--db", "many.db").out
    assert len(shell("list", "--db", "many.db", "--limit", 3, "--json").json) == 3


def test_a_served_study_shows_its_labels_and_can_be_confirmed(shop, monkeypatch):
    monkeypatch.setenv("SHOP_FOLDER", str(shop.root))
    options = ServiceOptions(app=str(shop.folder / "app.py"))
    app = create_app(
        declare(combined=True), db=shop.root / "home" / "tunarag.db", token="t" * 32, options=options
    )
    with TestClient(app, headers={"Authorization": "Bearer " + "t" * 32}) as client:
        variables = client.get("/traigent/v1/config-space").json()["tunables"]
        choices = {each["name"]: each["domain"].get("values") for each in variables}
        examples = [{"example_id": f"q{n}"} for n in range(50)]
        for k in (3, 4):
            config = {"k": k, "prompt": choices["prompt"][1], "account": choices["account"][0]}
            body = {"request_id": f"r{k}", "tunable_id": "shop", "config": config, "examples": examples}
            client.post("/traigent/v1/execute", json=body).raise_for_status()
    shown = shop("show")
    assert f"{choices['prompt'][1]}  {PROMPTS[1]!r}" in " ".join(shown.out.splitlines()).replace("   ", "  ")
    assert "not confirmed" in shown.out and "hunter2" not in shown.out
    assert "continued by the Traigent SDK" in shop("resume", shown.offered("confirm")[1], code=1).error
    confirmed = shop(*shown.offered("confirm")).out
    assert "On 10 held-out examples" in confirmed and "Verdict: better" in confirmed
