"""What docker/ describes, run as processes."""

import re
import stat
import subprocess

import pytest

from benchmarks import chaos
from tests.support import staging
from tests.support.postgres import free_port
from tests.support.server import ROOT

pytestmark = pytest.mark.skipif(
    staging.NGINX is None, reason="nginx is not installed, so the proxy's tests did not run"
)


def test_the_sdk_loses_nothing_over_http2_when_a_replica_and_the_database_crash(
    tmp_path, postgres, postgres_url
):
    seen = chaos.run(
        tmp_path, postgres_url, postgres, 1, seed=1, examples=32, LEASE_SECONDS="3", CALL_SECONDS="0.1"
    )
    assert all(response.startswith("HTTP/2 ") for response in seen["responses"])
    assert seen["samples scored"] > 0


def test_with_no_replica_the_proxy_gives_a_status_that_the_sdk_retries(tmp_path):
    with staging.proxy(tmp_path, [f"http://127.0.0.1:{free_port()}"] * 2) as client:
        answer = client.post("/traigent/v1/execute", json={})
    assert (answer.status_code, answer.json()["error"]["code"]) == (503, "NO_REPLICA")


def test_each_secret_is_required_and_made_once_in_private(tmp_path):
    def set_up():
        subprocess.run([tmp_path / "setup.sh"], check=True, capture_output=True)
        return dict(line.split("=") for line in staging.lines(tmp_path / ".env"))

    (tmp_path / "setup.sh").symlink_to(ROOT / "docker/setup.sh")
    secrets = set_up()
    assert set_up() == secrets
    assert len({value for value in secrets.values() if len(value) == 48}) == len(secrets)
    uses = re.findall(r"\$\{(\w*(?:TOKEN|PASSWORD))(..)", (ROOT / "docker/compose.yaml").read_text())
    assert set(uses) == {(name, ":?") for name in secrets}
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in (".env", "tls/key.pem")} == {0o600}
