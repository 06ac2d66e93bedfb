import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

DIGEST = """
import site, sys
sys.path.append(site.getusersitepackages())
import shop
from tunarag.fingerprints import fingerprint_of
print(fingerprint_of(shop.answer).digest)
"""


@pytest.mark.parametrize(
    ("origin", "digested"), [("dir_info", True), ("vcs_info", True), ("archive_info", False)]
)
def test_an_application_installed_from_source_is_still_digested(tmp_path, origin, digested):
    def python(code):
        env = {**os.environ, "PYTHONUSERBASE": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-B", "-c", code], env=env, text=True).strip()

    packages = Path(python("import site; print(site.getusersitepackages())"))
    (record := packages / "shop-1.dist-info").mkdir(parents=True)
    (record / "direct_url.json").write_text(json.dumps({origin: {}}))
    (record / "RECORD").write_text("shop.py,,\n")
    digests = set()
    for prompt in ("old", "new"):
        (packages / "shop.py").write_text(f"def answer(question): return {prompt!r} + question\n")
        digests.add(python(DIGEST))
    assert len(digests) == 1 + digested
