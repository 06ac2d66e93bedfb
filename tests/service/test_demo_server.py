"""`tunarag serve --demo`, used as its banner says, and probed from its own API description."""

import json
import os
import re
import stat
import subprocess
import sys
import textwrap

import pytest

from tests.support.server import ROOT, Server

DESCRIPTION = ROOT / "openapi" / "openapi.json"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "--demo", env={"TUNARAG_API_TOKEN": ""}) as started:
        started.token = (started.folder / "api-token").read_text().strip()
        started.client.headers["Authorization"] = f"Bearer {started.token}"
        yield started


def run(server, *command, **options):
    env = os.environ | {"TRAIGENT_RESULTS_FOLDER": str(server.folder)}
    done = subprocess.run(command, cwd=server.folder, env=env, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_generated_token_is_private_and_not_printed(server):
    assert stat.S_IMODE((server.folder / "api-token").stat().st_mode) == 0o600
    assert len(server.token) >= 32 and server.token not in server.output + server.log


def test_the_printed_curl_line_works(server):
    assert (
        json.loads(run(server, re.search(r"curl .*", server.output)[0], shell=True))["tunable_id"] == "demo"
    )


def test_the_printed_snippet_names_a_winner_among_distinct_scores(server):
    snippet = textwrap.dedent(server.output[server.output.index("    import asyncio") :])
    scores = "print('scores', len({trial.metrics['accuracy'] for trial in result.trials}))"
    printed = run(server, sys.executable, "-c", snippet.replace("    print(", f"    {scores}\n    print("))
    assert int(re.search(r"scores (\d+)", printed)[1]) >= 3 and "'top_k':" in printed


def test_the_committed_description_is_the_apps_own(server):
    stale = "run: python -m tunarag_service.api > openapi/openapi.json"
    assert server.client.get("/openapi.json").json() == json.loads(DESCRIPTION.read_text()), stale


def test_schemathesis_finds_no_fault(server):
    # Whether a config, id or kwarg is valid depends on the tunable, which no static schema can say.
    (server.folder / "schemathesis.toml").write_text(
        '[checks]\npositive_data_acceptance.enabled = false\n[parameters]\n"path.tunable" = "demo"\n'
    )
    run(
        server,
        *(
            sys.executable,
            "-c",
            "from schemathesis.cli import schemathesis; schemathesis()",
            "run",
            DESCRIPTION,
        ),
        *("--url", server.url, "--header", f"Authorization: Bearer {server.token}"),
        *("--exclude-path-regex", "^/tunables/.*/(evaluate|execute)$", "--phases", "coverage,fuzzing"),
        *("--max-examples", "15", "--seed", "1", "--generation-database", "none"),
    )
