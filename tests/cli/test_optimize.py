import ast
import json
import os
import re
import select
import subprocess
import sys

import pytest

from tests.cli.launcher import until
from tests.cli.shop import PROMPTS

ESCAPES = re.compile("[\x1b\x9b\u202e]")


def pasted(text):
    return ast.literal_eval(re.search(r"^\{$.*?^\}$", text, re.M | re.S)[0])


def test_the_last_screen_has_the_verdict_and_settings_to_paste(shop):
    run = shop("optimize", "app.py", "--max-samples", 150)
    assert len(shop.calls) == len(set(shop.calls)) == 148
    assert "148 samples, $1.48" in run.out and "On 16 held-out examples" in run.out
    assert "Verdict: better" in run.out and "95% interval" in run.out and "Winning settings" in run.out
    assert pasted(run.out) == {"k": 4, "prompt": PROMPTS[1], "account": "***redacted***"}
    assert "'k': 4,  # default: 1" in run.out and "# choice 1 of 1" in run.out
    assert "hunter2" not in run.out + run.err and not ESCAPES.search(run.out + run.err)
    assert (shop.root / "home" / "tunarag.db").exists()
    assert "Trial " in shop(*run.offered("show")).out


def test_defaults_that_win_are_kept(shell):
    run = shell.with_shop("shop = declare(k=4)")("optimize", "app.py", "--max-samples", 120)
    assert "Verdict: worse" in run.out and "Keep the defaults" in run.out
    assert pasted(run.out)["k"] == 4


def test_a_tie_names_no_winner(shell):
    flat = "shop = declare(evaluators=[tr.MetricEvaluator('quality', lambda o, e: len(e.id) / 4)])"
    run = shell.with_shop(flat)("optimize", "app.py", "--max-samples", 90)
    assert "Verdict: not distinguishable" in run.out and "Winning" not in run.out


def test_json_is_alone_on_standard_output_whatever_the_app_prints(shell):
    shell.with_shop("import atexit\nprint('noise at import')\natexit.register(print, 'noise at exit')")
    run = subprocess.run(
        [sys.executable, "-m", "tunarag_service.cli", "optimize", "app.py", "--max-samples=120", "--json"],
        cwd=shell.folder,
        env=shell.environment(SHOP_NOISY=1, PYTHONIOENCODING="ascii"),
        capture_output=True,
        text=True,
        check=True,
    )
    report = json.loads(run.stdout)
    assert report["schema_version"] == 1 and report["confirmation"]["verdict"] == "better"
    assert all(f"noise {how}" in run.stderr for how in ("at import", "from print", "from C", "at exit"))
    assert "hunter2" not in run.stdout and not ESCAPES.search(run.stdout)


def test_stored_samples_are_reused_unless_that_is_turned_off(shell):
    shell.with_shop("shop = declare(questions=5)")
    first = shell("optimize", "app.py", TUNARAG_DB_PATH="mine.db")
    assert "warning: The winner is not confirmed: too few" in first.err and first.err.count("warning") == 1
    assert len(shell.calls) == 40
    assert "40 samples (40 reused), $0" in shell("optimize", "app.py", "--db", "mine.db").out
    assert len(shell.calls) == 40
    shell("optimize", "app.py", "--db", "mine.db", "--no-cache")
    assert len(shell.calls) == 80


def test_warnings_are_plain_lines(shell):
    shell.with_shop("import warnings\nwarnings.warn('mind [b]this[/b]\\x1b[2J')")
    run = shell("optimize", "app.py", "--max-samples", 4)
    assert "warning: mind [b]this[/b]\\x1b[2J" in run.err.splitlines()


def test_a_pipeline_that_never_works_stops_early_and_points_to_its_traceback(shop):
    run = shop("optimize", "app.py", SHOP_FAIL_FROM=1, code=1)
    assert "ValueError" in run.error and "the index is gone" not in run.err and len(shop.calls) < 100
    shown = shop(*run.offered("show")).out
    assert "Traceback" in shown and "the index is gone [bold]x[/nope] :smile: \\x1b[2J" in shown
    assert not ESCAPES.search(shown)


@pytest.mark.parametrize(
    ("extra", "arguments", "message"),
    [
        ("", ["missing.py"], "there is no Python file .*missing.py"),
        ("", [], "give either APP"),
        ("", ["app.py", "--max-cost", "nan"], "--max-cost must be a number above 0"),
        ("", ["app.py", "--max-minutes", "0"], "--max-minutes must be a number above 0"),
        ("", ["app.py", "--tunable", "other"], "no tunable 'other', only shop"),
        ("", ["app.py", "--db", "app.py"], "app.py"),
        ("other = declare('other')", ["app.py"], r"several tunables \(shop, other\)"),
        ("raise OSError('a\\nb\\x1b[2J')", ["app.py"], r"line \d+: OSError: a b\\x1b"),
    ],
)
def test_an_error_is_one_line(shell, extra, arguments, message):
    run = shell.with_shop(extra)("optimize", *arguments, code=1)
    assert re.search(message, run.error) and run.err.count("\n") == 1
    assert not run.out and not shell.calls


def test_a_terminal_gets_live_progress_and_lines_that_fit(shop):
    screen, terminal = os.openpty()
    options = {"SHOP_STALL_AFTER": 60, "TERM": "xterm", "COLUMNS": 70}
    run = shop.start("optimize", "app.py", "--max-samples=120", terminal=os.ttyname(terminal), **options)
    seen = bytearray()

    def shows(text):
        while select.select([screen], [], [], 0)[0]:
            seen.extend(os.read(screen, 65536))
        assert text in seen or run.process.is_alive() or select.select([screen], [], [], 0)[0], seen
        return text in seen

    until(lambda: shows(b"60 samples, $0.6"))
    shop.release()
    until(lambda: shows(b"tunarag report"))
    run.wait()
    os.close(screen)
    os.close(terminal)
    text = seen.decode()
    assert "Searching" in text and "\x1b[2K" in text and "\x1b[2J" not in text
    plain = re.sub(r"\x1b\[[0-9;?]*\w", "", text).splitlines()
    assert max(len(line) for line in plain if re.match(r"  (trial|\d)", line)) <= 70


def test_help_imports_nothing_heavy():
    script = (
        "import sys, tunarag_service.cli as c; c.app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "optimize" in run.stdout
    assert not {"numpy", "sqlalchemy", "rich", "pydantic", "langchain_core", "asyncio"} & set(
        run.stdout.split()
    )
