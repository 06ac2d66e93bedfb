"""`init` and `check`."""

import re

import pytest


def test_the_starter_runs_as_it_is_and_notices_new_documents(shell):
    shell("init", "my project")
    app = "my project/app.py"
    checked = shell("check", app)
    assert re.search(r"cost +free", checked.out) and not checked.err
    run = shell("optimize", app, "--max-samples", 360)
    assert "Verdict: better" in run.out and "Winning settings" in run.out
    small = "optimize", app, "--max-samples", 2, "--concurrency", 1
    assert "reused" in shell(*small).out
    (shell.folder / "my project" / "documents" / "new.txt").write_text("Something new.")
    assert "reused" not in shell(*small).out


@pytest.mark.parametrize("name", ["app.py", "questions.csv", "documents"])
def test_init_never_overwrites(shell, name):
    (shell.folder / name).write_text("mine")
    assert f"{name} exists, so nothing was written" in shell("init", code=1).error
    assert [(path.name, path.read_text()) for path in shell.folder.iterdir()] == [(name, "mine")]


def test_check_shows_samples_and_estimates_a_study(shop):
    run = shop("check", "app.py", "--samples", 3, "--max-samples", 500)
    assert len(shop.calls) == 3 and run.out.count("[/red] question") == 3
    assert run.out.count("k=1, prompt=Be brief.") >= 2 and "hunter2" not in run.out
    assert "about $5.00 ($0.0100 a sample)" in run.out and "40 to search on, 20 held out" in run.out
    assert not (shop.root / "home").exists()


def test_check_does_not_call_an_unknown_cost_free(shell):
    run = shell.with_shop("shop = declare(adapter=tr.LangChainAdapter(RunnableLambda(answer)))")(
        "check", "app.py"
    )
    assert re.search("cost +unknown: no model call was seen", run.out) and "$0" not in run.out


@pytest.mark.parametrize(
    ("scorer", "message", "shown"),
    [
        ("1 / 0", "4 of 4 samples failed (evaluation failed: ZeroDivisionError)", "Traceback"),
        ("None", "the objective's quality has no value", "quality unknown"),
    ],
)
def test_check_fails_when_a_study_would(shell, scorer, message, shown):
    shell.with_shop(f"shop = declare(evaluators=[tr.MetricEvaluator('quality', lambda o, e: {scorer})])")
    run = shell("check", "app.py", code=1)
    assert message in run.error and shown in run.out
