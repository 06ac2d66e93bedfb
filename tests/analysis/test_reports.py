import copy
import csv
import json
import math
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import tunarag as tr
from tests.support.stored_studies import FAILED, StoredStudy
from tunarag.storage.rows import Role

V03_KEYS = "schema_version study_id study_status stop_reason best_trial_id counts usage trials"
V03_TRIAL_KEYS = "id sequence candidate status metrics usage objective attempts cached error"
V03_COLUMNS = (
    "study_id,trial_id,sequence,status,objective_score,objective_status,attempts,cached,error,candidate,"
    "input_tokens,output_tokens,exact_cost,estimated_cost,latency_seconds,usage_status,"
    "metric.m.value,metric.m.status,metric.m.coverage"
)


def by_hand(*values, error=None):
    """A result as a V0.3 program would build one."""
    trials = tuple(
        tr.TrialSummary(
            f"t{number}",
            number,
            tr.Candidate({"k": "=1+1", "api_key": "sk-live", "other": tr.Secret("hush"), "é": 1}),
            tr.TrialStatus.SUCCEEDED,
            (tr.MetricValue("m", value),),
            (tr.UsageRecord("model", 3, 4, 0.5),),
            tr.ObjectiveResult(None if math.isnan(value) else value, tr.ValueStatus.EXACT),
            1,
            error=error,
        )
        for number, value in enumerate(values)
    )
    usage = tr.UsageSummary(0, 0, 0.0, 0.0, 0.0, tr.ValueStatus.UNAVAILABLE)
    return tr.OptimizationResult("study", tr.StudyStatus.COMPLETED, "MaxTrials", trials, trials[0], usage)


def table(result, folder):
    with result.write_csv(folder / "trials.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_results_built_the_v03_way_rank_and_lead():
    result = by_hand(0.0, 0.9, math.nan, 0.9, -1)
    assert [trial.id for trial in result.ranked_trials] == ["t1", "t3", "t0", "t4"]
    lowest = result.metric_leaders("m", direction=tr.ObjectiveDirection.MINIMIZE)
    assert [trial.id for trial in lowest] == ["t4", "t0", "t1", "t3"]
    assert result.metric_leaders("absent") == ()
    with pytest.raises(ValueError, match="empty"):
        result.metric_leaders(" ")


def test_json_has_the_v03_keys_first_no_nan_and_no_secret(tmp_path):
    result = by_hand(math.nan, math.inf)
    text = result.write_json(tmp_path / "result.json").read_text(encoding="utf-8")
    report = json.loads(text, parse_constant=pytest.fail)
    assert text == result.to_json() + "\n" and report == result.as_dict()
    assert list(result.as_dict())[:8] == V03_KEYS.split()
    assert list(result.as_dict()["trials"][0])[:10] == V03_TRIAL_KEYS.split()
    assert [trial["metrics"][0]["value"] for trial in report["trials"]] == [None, None]
    assert "sk-live" not in text and "hush" not in text and "é" in text


@pytest.mark.parametrize("formula", ["=cmd()", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1", "\r1"])
def test_csv_has_the_v03_columns_first_and_inert_cells(tmp_path, formula):
    negative, missing = table(by_hand(-0.5, math.nan, error=formula), tmp_path)
    assert ",".join(negative).startswith(V03_COLUMNS + ",")
    assert negative["error"] == "'" + formula and json.loads(negative["candidate"])["k"] == "=1+1"
    assert (negative["metric.m.value"], missing["metric.m.value"], missing["exact_cost"]) == (
        "-0.5",
        "",
        "0.5",
    )


def test_reports_hold_ids_and_no_content(tmp_path):
    study = StoredStudy()
    study.trial([0, 1, FAILED], {"k": "lone \ud800"}, sample={"question": "confidential"})
    result = study.result()
    text = result.write_json(tmp_path / "result.json").read_text(encoding="utf-8")
    report = json.loads(text)
    assert (report["wrong_examples"], report["set_aside"]) == (["q0"], ["q2"])
    assert report["trials"][0]["candidate"] == {"k": "lone \ud800"}
    assert "confidential" not in text + str(table(result, tmp_path)) + repr(result)


def test_an_id_that_the_database_escapes_comes_back_as_it_was():
    study = StoredStudy()
    study.trial({"\x00": 0, "é": 0})
    assert study.result().wrong_examples == ("q\x00", "qé")


def test_a_study_without_trials_has_a_header_and_no_usage(tmp_path):
    result = StoredStudy().result()
    assert table(result, tmp_path) == [] and (tmp_path / "trials.csv").read_text().startswith("study_id,")
    assert result.usage == tr.UsageSummary(0, 0, 0, 0, 0, tr.ValueStatus.UNAVAILABLE, cost=0.0)


def test_spend_is_split_by_role_and_unknown_is_not_zero(tmp_path):
    study = StoredStudy()
    priced = study.trial([1, 1], sample={"cost": 0.25, "input_tokens": 10, "output_tokens": 1})
    study.trial([1, 1])
    study.trial([1, 1], sample={"cost": 0.25, "reused": True})
    study.spend(Role.JUDGE, priced, tr.UsageRecord("judge", 5, 5, 0.125, status=tr.ValueStatus.ESTIMATED))
    study.spend(Role.SEARCH, None, tr.UsageRecord("search", 7, 7))
    result = study.result()
    assert (result.usage.exact_cost, result.usage.estimated_cost, result.usage.cost) == (0.5, 0.125, None)
    costs = {role: usage.cost for role, usage in result.usage_by_role.items()}
    assert costs == {"pipeline": None, "judge": 0.125, "search": None}
    columns = "total_cost", "pipeline_cost", "judge_cost", "interval.cost.mean"
    assert [[row[name] for name in columns] for row in table(result, tmp_path)] == [
        ["0.625", "0.5", "0.125", "0.25"],
        ["", "", "", ""],
        ["0.0", "", "", "0.25"],
    ]
    assert result.trials[2].usage == ()


def test_many_usage_records_read_like_a_tuple_take_little_memory_and_outlive_the_store():
    study = StoredStudy()
    records = tuple(tr.UsageRecord("model", n, None, n / 8, pricing_version="v") for n in range(6000))
    study.spend(Role.PIPELINE, study.trial(), *records)
    study.result()
    tracemalloc.start()
    usage = study.result(detach=True).trials[0].usage
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    study.store.close()
    assert held < 100 * len(records)
    assert usage == records and len(usage) == 6000
    assert (usage[-1], usage[5:7]) == (records[-1], records[5:7])
    assert pickle.loads(pickle.dumps(usage)) == records == records[:0] + copy.copy(usage)
    with pytest.raises(IndexError):
        usage[6000]


def test_postgresql_gives_the_same_result_as_sqlite(postgres_url):
    def figures(store):
        with store:
            study = StoredStudy(store=store)
            study.trial(
                {"\x00": 0, 1: 1, 2: FAILED}, sample={"cost": 0.5, "input_tokens": 3, "output_tokens": 1}
            )
            study.trial([0.5, 0.25, 1])
            result = study.result()
        trials = [(t.rank, t.score, t.intervals, t.usage, t.total_usage) for t in result.trials]
        return trials, result.usage, result.wrong_examples, result.warnings

    assert figures(tr.SQLiteStore(postgres_url)) == figures(tr.SQLiteStore())


def test_a_plain_result_needs_no_scipy():
    program = (
        "import sys; from tests.support.stored_studies import StoredStudy; study = StoredStudy();"
        "study.trial([0.1, 0.5, 0.7]); study.trial([0.2, 0.4, 0.9]); study.result().to_json();"
        "sys.exit('scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2]).returncode == 0
