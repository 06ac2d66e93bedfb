import contextlib

import pytest

from tests.cli.launcher import Shell


@pytest.fixture
def shell(tmp_path):
    with contextlib.closing(Shell(tmp_path)) as opened:
        yield opened


@pytest.fixture
def shop(shell):
    return shell.with_shop()
