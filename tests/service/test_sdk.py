"""The real Traigent SDK against a real server process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import MARKER
from tests.support.server import TOKEN, Server

APPS = Path(__file__).with_name("apps")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdk")
    sdk = subprocess.Popen(  # it imports while the server starts
        [sys.executable, APPS / "sdk_runs.py", folder / "results.json"],
        env=os.environ | {"TUNARAG_API_TOKEN": TOKEN, "TRAIGENT_RESULTS_FOLDER": str(folder)},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    with sdk, Server(folder, APPS / "frameworks.py") as server:
        printed = sdk.communicate(server.url)[0]
        assert sdk.returncode == 0, printed
        space = server.client.get("/traigent/v1/config-space").json()
    careful = space["tunables"][0]["domain"]["values"][1]
    return json.loads((folder / "results.json").read_text()), careful, printed + server.log


@pytest.mark.parametrize("name", ["langchain", "langgraph", "adk", "combined", "open"])
def test_the_sdk_finds_the_better_prompt_and_its_cost(tuned, name):
    results, careful, _ = tuned
    assert results[name]["config"] == {"prompt": careful}
    assert results[name]["statuses"] == ["completed"] * 2
    metrics = results[name]["metrics"]
    assert (metrics["accuracy"], metrics["cost"]) == (1, pytest.approx(3 * 0.00012))


def test_the_sdk_follows_constraints_limits_and_usage_objectives(tuned):
    results, careful, _ = tuned
    assert results["ruled"]["config"] == {"prompt": careful, "top_k": 5}
    assert results["ruled"]["statuses"] == ["completed"] * 3 + ["pruned"]
    assert (results["ruled"]["metrics"]["exact_at_1"], results["ruled"]["metrics"]["tokens"]) == (1, 45)


def test_no_content_reaches_the_sdks_results_or_either_log(tuned):
    assert MARKER not in str(tuned).lower()
