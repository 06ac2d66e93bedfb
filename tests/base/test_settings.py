import json

import pytest

from tunarag import CachePolicy, ConfigurationError, Settings


def test_later_sources_win_and_nothing_is_created(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('[tunarag]\nseed = 1\nconcurrency = 1\nmax_trials = 1\ncache_policy = "off"')
    home = tmp_path / "home"
    environ = {"TUNARAG_CONCURRENCY": "2", "TUNARAG_MAX_TRIALS": "2", "TUNARAG_HOME": str(home)}
    environ |= {"TUNARAG_SEED": "", "TUNARAG_API_TOKEN": "hunter2"}
    settings = Settings.resolve(config_path=path, environ=environ, overrides={"max_trials": 3.0})
    assert (settings.seed, settings.concurrency, settings.max_trials) == (1, 2, 3)
    assert settings.cache_policy is CachePolicy.OFF
    assert settings.db_path == home / "experiments.db"
    assert not home.exists()
    assert "hunter2" not in json.dumps(settings.as_dict())


def test_as_dict_can_be_resolved_again():
    settings = Settings.resolve(overrides={"max_miss_rate": 0.5})
    assert Settings.resolve(overrides=settings.as_dict()) == settings
    assert "max_miss_rate" not in Settings.resolve().as_dict()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_trails", 1),
        ("max_trials", 0),
        ("max_trials", 2.5),
        ("max_trials", float("inf")),
        ("concurrency", True),
        ("max_retries", -1),
        ("seed", None),
        ("sample_timeout_seconds", "nan"),
        ("cache_policy", "sometimes"),
        ("max_miss_rate", 2),
        ("home", ""),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ConfigurationError, match=name):
        Settings.resolve(overrides={name: value})


@pytest.mark.parametrize("text", [None, "[other]", "[tunarag", "[tunarag]\nunknown = 1"])
def test_a_bad_file_is_named(tmp_path, text):
    path = tmp_path / "settings.toml"
    if text:
        path.write_text(text)
    with pytest.raises(ConfigurationError, match=r"settings\.toml"):
        Settings.resolve(config_path=path)
