"""The budget is 90 samples, of which the search gets 60. Four run at once."""

import signal

import pytest

from tests.cli.launcher import until

STAGES = ["searching", "confirming"]


def stalled(shop, after, *extra):
    run = shop.start(
        "optimize", "app.py", "--max-samples=90", "--concurrency=4", *extra, SHOP_STALL_AFTER=after
    )
    until(lambda: len(shop.calls) == after + 4)
    return run


@pytest.mark.parametrize(("after", "number"), [(30, signal.SIGINT), (70, signal.SIGTERM)], ids=STAGES)
def test_a_signal_lets_the_calls_in_flight_finish(shop, after, number):
    run = stalled(shop, after, "--db", "my studies.db")
    run.send(number)
    until(lambda: "Pausing" in run.err)
    shop.release()
    run.wait(128 + number)
    assert len(shop.calls) == after + 4 and "Traceback" not in run.err
    report = shop(*run.offered("resume"), "--json", folder=shop.root).json
    assert report["confirmation"]["verdict"] == "better"
    assert len(shop.calls) == len(set(shop.calls)) == 90


@pytest.mark.parametrize("after", [30, 70], ids=STAGES)
def test_a_second_signal_stops_waiting(shop, after):
    run = stalled(shop, after, "--json")
    run.send(signal.SIGINT)
    until(lambda: "Pausing" in run.err)
    run.send(signal.SIGINT)
    assert run.wait(130).json["confirmation"] is None and "Traceback" not in run.err
    assert [(study["state"], study["samples"]) for study in shop("list", "--json").json] == [
        ("paused", after)
    ]
    assert shop("show").offered("resume") == run.offered("resume")
    assert shop(*run.offered("resume"), "--json").json["confirmation"]["examples"] == 10
    assert len(shop.calls) == 90 + 4


def test_resume_names_what_changed_and_takes_a_moved_app(shop):
    run = stalled(shop, 30)
    run.send(signal.SIGTERM)
    until(lambda: "Pausing" in run.err)
    shop.release()
    resume = run.wait(143).offered("resume")
    (shop.folder / "moved").mkdir()
    (shop.folder / "app.py").rename(shop.folder / "moved" / "app.py")
    assert "there is no Python file" in shop(*resume, code=1).error
    assert "has changed: dataset" in shop.with_shop("shop = declare(questions=70)")(*resume, code=1).error
    assert "Verdict: better" in shop(*resume, "moved/app.py").out
    assert "Verdict: better" in shop(*resume, "moved/app.py").out
    assert len(shop.calls) == 90


def test_an_interrupted_confirm_prints_the_command_that_continues_it(shop):
    study_id = shop("optimize", "app.py", "--max-samples=17", "--json").json["study_id"]
    run = shop.start("confirm", study_id[:4], "--max-samples=30", "--concurrency=2", SHOP_STALL_AFTER=27)
    until(lambda: len(shop.calls) == 29)
    run.send(signal.SIGINT)
    until(lambda: "Pausing" in run.err)
    shop.release()
    assert "On 10 held-out examples" in shop(*run.wait(130).offered("confirm")).out
    assert len(shop.calls) == len(set(shop.calls)) == 47
