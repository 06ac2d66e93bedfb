import html
import json
import math
import re
from urllib.parse import urljoin

import pytest

import tunarag as tr
from tests.dashboard.harness import MARKUP, Reader, links, run_study, text_of
from tests.support import studies
from tests.support.stored_studies import FAILED, UNSCORED, StoredStudy
from tunarag.datasets.keyed import keyed
from tunarag.outputs import encode_output
from tunarag.storage.changes import Changes
from tunarag.storage.rows import Sample, new_sample_id
from tunarag_service.dashboard import formats
from tunarag_service.dashboard.report import html_report


def charts(page):
    found = re.findall(r"id=\"chart-(\w+)\"[^>]*?data-chart='([^']*)'", page)
    return {name: json.loads(html.unescape(data)) for name, data in found}


def line(chart):
    return [(round(point["x"], 6), round(point["y"], 6)) for point in chart["line"]]


def asked(text):
    return [int(number) for number in re.findall(r"question (\d+)", text)]


def sample_links(page):
    return [link for link in links(page) if "/samples/" in link]


def test_a_study_shows_its_winner_and_what_it_cost(finished):
    store, result = finished
    page = Reader(store).html(f"/studies/{result.study_id}")
    text = text_of(page)
    assert "Trial 2 wins confirmed" in text and result.confirmation.summary in text
    assert "Gain over the defaults +1.000" in text and "k 3 was 1" in text
    assert "Samples 72 1 error" in text and "Spent $0.144" in text
    assert re.search(
        r"1 Trial 2 .*0\.875 .* 2 Trial 1 .*0\.812 .* 3 Trial 0 defaults .*0\.250 .* 1 missed of 16", text
    )
    assert line(charts(page)["cost"])[:3] == [(0.001, 0.25), (0.002, 0.8125), (0.003, 0.875)]
    assert line(charts(page)["progress"])[-1] == (0.096, 0.875)


def test_every_link_opens_and_no_page_holds_a_users_markup(shared_db):
    with tr.SQLiteStore(shared_db) as store:
        run_study(store)
        reader, pending, seen = Reader(store), ["/ui", "/ui?q=SUPPORT"], set()
        while pending:
            path = pending.pop()
            page = reader.html(path)
            assert "<script>" not in page and "<img" not in page
            assert MARKUP[:30] in text_of(page)
            found = [urljoin(path, link) for link in links(page) if "/samples/" not in link]
            pending += {*found, *sample_links(page)[:1]} - seen
            seen |= set(pending)
        assert len(seen) > 20


def test_a_comparison_puts_changes_first_and_counts_them(finished):
    store, result = finished
    reader, path = Reader(store), f"/studies/{result.study_id}/compare?trial=1&trial=0"
    text = reader.text(path)
    assert "Change in score +0.562" in text and "All 16 Better 10 Worse 1 Same 5" in text
    assert asked(text) == [0, *range(4, 14), 1, 2, 3, 14, 15]
    worse = reader.text(f"{path}&show=worse")
    assert asked(worse) == [0]
    assert re.search(
        "−1.000 .* Trial 0 1.000 .* secret-answer right .* Trial 1 0.000 .* secret-answer wrong", worse
    )


def test_finalists_are_compared_on_held_out_examples_unless_asked(finished):
    store, result = finished
    reader, path = Reader(store), f"/studies/{result.study_id}/compare"
    assert "Trial 2 against trial 0" in reader.text(path)
    assert asked(reader.text(path)) == list(range(20, 32))
    assert sorted(asked(reader.text(f"{path}?on=search"))) == list(range(16))


def test_a_comparison_knows_which_way_is_better_and_that_a_miss_never_helps(store, reader):
    study = StoredStudy(tr.ObjectiveTerm("quality", direction="minimize"), store=store)
    study.trial([5, 5, 5, 5, 9])
    study.trial([4, 8, FAILED, UNSCORED])
    study.trial({9: 1})
    text = reader.text(f"/studies/{study.id}/compare?trial=1&trial=0")
    assert re.findall(r"(\S+) question (\d)", text) == [("−4.000", "2"), ("−3.000", "1"), ("+1.000", "0")]
    assert "no scored example in common" in reader.text(f"/studies/{study.id}/compare?trial=2&trial=0")


def test_an_open_baseline_is_the_best_trial_with_examples_in_common(store, reader):
    study = StoredStudy(store=store)
    for scores in ({0: 1, 1: 1, 2: 1}, {3: 1, 4: 0.9}, {0: 0.5}):
        study.trial(scores)
    assert study.order() == [0, 1, 2]
    assert reader.text(f"/studies/{study.id}/compare").startswith("Trial 0 against trial 2")
    assert reader.text(f"/studies/{study.id}/compare?trial=2").startswith("Trial 2 against trial 0")


def test_examples_that_share_an_id_are_not_mixed_up(store, reader):
    study = StoredStudy(store=store)
    for scores in ((0, 1), (1, 1)):
        trial = study.trial()
        for benchmark, score in zip(("first", "second"), scores, strict=True):
            study.add(trial, [(0, score)], question=benchmark)
    text = reader.text(f"/studies/{study.id}/compare?trial=1&trial=0")
    assert "+1.000 first 0" in text and "same second 0" in text


def test_a_failed_sample_shows_its_message_and_traceback(finished):
    store, result = finished
    reader = Reader(store)
    [link] = sample_links(reader.html(f"/studies/{result.study_id}/errors"))
    text = reader.text(link)
    assert f"ValueError adapter secret-message {MARKUP}" in text and "harness.py" in text


def test_a_sample_shows_its_answer_documents_and_usage(finished):
    store, result = finished
    reader = Reader(store)
    text = reader.text(sample_links(reader.html(f"/studies/{result.study_id}/trials/2"))[0])
    assert f"Answer secret-answer wrong {MARKUP}" in text
    assert f"1 retrieved document source{MARKUP} relevant secret-document" in text
    assert "Cost $0.00300" in text and "Tokens 310 300 in, 10 out" in text


def test_a_judges_failure_is_shown_beside_the_answer(store, reader):
    def judge(output, example):
        if example.query == "1":
            raise KeyError("no verdict")
        return output

    evaluators = [tr.MetricEvaluator("quality", judge)]
    result = studies.run(
        studies.Pipeline(lambda *_: 0.25), 12, tr.MaxTrials(1), store=store, evaluators=evaluators
    )
    [link] = sample_links(reader.html(f"/studies/{result.study_id}/trials/0?show=errors"))
    text = reader.text(link)
    assert "Score no score" in text and "no verdict" in text and "Answer 0.25" in text


def test_unknown_is_never_shown_as_zero(store, reader):
    study = StoredStudy(store=store)
    study.trial([{"quality": 0.5, "recall": math.nan}] * 3, sample={"cost": 0.01})
    study.trial([{"quality": 0.7, "recall": 0.5}] * 3, sample={"input_tokens": 5, "output_tokens": 5})
    page = reader.html(f"/studies/{study.id}")
    text = text_of(page)
    assert "Spent unknown at least $0.0300" in text and "3 0.500 unknown $0.0100 unknown unknown" in text
    assert "Left out, as the cost is unknown: 1 trial" in text
    assert [point["trial"] for point in charts(page)["cost"]["points"]] == [0]
    assert charts(page)["progress"]["x"] == "Samples paid for" and "latency" not in charts(page)
    trial = reader.html(f"/studies/{study.id}/trials/1")
    assert "Cost unknown" in text_of(trial) and "Cost unknown" in reader.text(sample_links(trial)[0])
    assert "$0" not in text_of(trial)


def test_the_charts_follow_the_best_so_far_and_the_front(store, reader):
    study = StoredStudy(tr.ObjectiveTerm("quality"), tr.ObjectiveTerm("cost", 0.1, "minimize"), store=store)
    for quality, cost in ((0.5, 1.0), (0.3, 4.0), (0.9, 3.0), (0.2, 0.5)):
        study.trial([quality] * 2, sample={"cost": cost})
    found = charts(reader.html(f"/studies/{study.id}"))
    assert line(found["progress"]) == [(2, 0.4), (16, 0.6), (17, 0.6)]
    assert line(found["cost"]) == [(0.5, 0.2), (1, 0.5), (3, 0.9), (4, 0.9)]


def test_long_prompts_that_start_alike_can_be_told_apart(store, reader):
    study = StoredStudy(store=store)
    for ending in "ab":
        study.trial([0.5, 1], {"prompt": "Answer from the context only. " * 3 + ending})
    labels = re.findall(r"…#\w+", reader.text(f"/studies/{study.id}"))
    assert len(labels) == 4 and len(set(labels)) == 2  # in the leaderboard, and among the effects


def test_long_lists_come_a_page_at_a_time(store, reader):
    study = StoredStudy(store=store)
    study.trial([number / 60 for number in reversed(range(60))])
    for _ in range(20):
        study.trial([0.1])
    path = f"/studies/{study.id}/trials/0?page="
    assert [n for page in (1, 2, 3) for n in asked(reader.text(f"{path}{page}"))] == list(reversed(range(60)))
    assert reader.text(f"{path}99") == reader.text(f"{path}3")
    assert reader.text(f"{path}x") == reader.text(f"{path}-1") == reader.text(f"{path}1")
    assert "16–21 of 21" in reader.text(f"/studies/{study.id}?page=2")
    assert html_report(store, study.id).count("<td>Trial ") == 21


def test_a_trial_lists_its_misses_and_then_its_worst_answers(store, reader):
    study = StoredStudy(store=store)
    study.trial([0.9, FAILED, 0.1, math.nan, 0.5, UNSCORED])
    assert asked(reader.text(f"/studies/{study.id}/trials/0")) == [1, 3, 2, 4, 0]
    assert sorted(asked(reader.text(f"/studies/{study.id}/trials/0?show=latest"))) == list(range(6))


def test_the_list_is_newest_first_and_can_be_searched(store, reader):
    assert "No study yet" in reader.text("")
    ids = [store.create_study(f"run {number}", {}).id for number in range(30)]
    odd = store.create_study("100% Odd_name", {}).id

    def listed(query):
        return [link.rpartition("/")[2] for link in links(reader.html(query)) if "/studies/" in link]

    assert listed("") + listed("?page=2") == [odd, *reversed(ids)]
    assert listed("?q=%25") == listed("?q=odd_") == listed(f"?q={odd[:13]}") == [odd]
    assert listed("?q=%00") == []


def test_a_page_follows_the_study(store, reader):
    study = StoredStudy(store=store, budget={"samples": 10})
    assert "No trial has started" in reader.text(f"/studies/{study.id}")
    trial = study.trial([0.25, 0.25])
    assert "Best score 0.250" in reader.text(f"/studies/{study.id}")
    study.add(trial, [(2, 1.0)])
    assert "Best score 0.500" in reader.text(f"/studies/{study.id}")


def test_a_running_study_shows_its_progress_and_a_paused_one_says_so(store, reader):
    seen = []

    class Watcher:
        async def on_event(self, event):
            if event.type == "trial.succeeded" and not seen:
                seen.append(reader.text(f"/studies/{event.study_id}"))
                optimizer.pause()

    options = {"store": store, "callbacks": [Watcher()]}
    optimizer = studies.optimizer(studies.Pipeline(), tr.MaxSamples(2000), tr.MaxTrials(1000), **options)
    result = optimizer.optimize(studies.questions(4), study_name="watched")
    assert seen[0].startswith("watched running") and "% of the budget" in seen[0]
    text = reader.text(f"/studies/{result.study_id}")
    samples = int(re.search(r"Samples (\d+)", text)[1])
    assert text.startswith("watched paused") and f" {int(samples / 20)}% of the budget" in text


def test_a_study_written_through_the_store_opens(store, reader):
    study = store.transition_study(store.create_study("by hand", {}).id, tr.StudyStatus.RUNNING)
    for k in (1, 2):
        store.reserve_trial(study.id, tr.Candidate({"k": k}))
    for page in ("", "/errors", "/trials/0", "/compare"):
        assert "by hand" in reader.html(f"/studies/{study.id}{page}")
    assert "Best score unknown" in text_of(html_report(store, study.id))


@pytest.mark.parametrize("output", [None, "", 3, [1, {"a": None}], {"answer": "a\ud800\x00"}, object()])
@pytest.mark.parametrize(
    "example", ["plain", ["a", 1], {"query": {"nested": "\udfff"}, "reference_answer": 0}]
)
def test_any_example_and_output_can_be_shown(store, reader, example, output):
    study, item = StoredStudy(store=store), keyed(example, 0)
    sample = Sample(new_sample_id(), study.trial(), item.id, item.key)
    changes = Changes(study.id)
    changes.add_sample(sample, item, encode_output(output))
    store.database.write(changes.commit)
    for path in (f"/samples/{sample.id}", f"/studies/{study.id}/trials/0"):
        text = reader.text(path)
        assert "not scored" in text and ("could not be stored" in text) == (type(output) is object)


def test_what_does_not_exist_is_a_404(store, reader):
    study = StoredStudy(store=store)
    study.trial([1])
    own = (
        "trials/1",
        "trials/x",
        f"trials/{'9' * 5000}",
        "compare",
        "compare?trial=0&trial=7",
        "compare?trial=",
    )
    for path in (
        "/studies/no",
        "/studies/%00",
        "/samples/no",
        "/a/b",
        *(f"/studies/{study.id}/{p}" for p in own),
    ):
        assert reader.text(path, 404).startswith("Not found")


def test_a_store_that_fails_is_a_503(store, reader):
    store.close()
    assert "closed" in reader.text("", 503)


def test_a_report_holds_numbers_and_settings_but_no_content(finished):
    store, result = finished
    page = html_report(store, result.study_id)
    assert result.confirmation.summary in text_of(page) and f"style{MARKUP} {MARKUP} was plain" in text_of(
        page
    )
    assert "secret-" not in page and links(page) == []
    with pytest.raises(KeyError, match="unknown study"):
        html_report(store, "none")


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (formats.dollars(0.0000123), "$0.0000123"),
        (formats.dollars(1234.5), "$1,234.50"),
        (formats.number(0.00002), "2e−05"),
        (formats.number(-0.0), "0.000"),
        (formats.signed(0.1 + 0.2 - 0.3), "0.000"),
        (formats.duration(0.9999), "1 s"),
        (formats.duration(3725), "1 h 2 min"),
        (formats.setting(0.1 + 0.2), "0.3"),
        (formats.setting("\n\n"), '"\\n\\n"'),
    ],
)
def test_numbers_read_well(shown, expected):
    assert shown == expected
