import os

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.postgres"]

# Set before any dependency is imported, and inherited by every process that a test starts.
os.environ.update(
    RAGAS_DO_NOT_TRACK="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    LANGSMITH_TRACING="false",
    TRAIGENT_OFFLINE_MODE="true",
    TRAIGENT_DISABLE_TELEMETRY="true",
    TRAIGENT_SKIP_DOTENV="true",
    TRAIGENT_COST_APPROVED="true",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    HF_HUB_OFFLINE="1",
)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def private_home(tmp_path_factory):
    for name in [name for name in os.environ if name.startswith("TUNARAG_")]:
        del os.environ[name]
    os.environ["TUNARAG_HOME"] = str(tmp_path_factory.mktemp("home"))
