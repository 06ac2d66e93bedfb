import copy
import dataclasses
import enum
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from tunarag import CacheKey, Candidate, MetricValue, Secret, UsageRecord, ValueStatus, errors
from tunarag.candidates import candidate_key, stored_parameters, value_key
from tunarag.domain import REDACTED
from tunarag.redaction import is_sensitive, redact_text, secrets_in
from tunarag.serialization import canonical_json, canonicalize, content_hash, storage_json

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
data = st.recursive(
    scalars | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
)


def rearranged(value, rng):
    if isinstance(value, dict):
        return {key: rearranged(value[key], rng) for key in rng.sample(list(value), len(value))}
    return tuple(rearranged(item, rng) for item in value) if isinstance(value, list) else value


@given(data, st.randoms())
def test_key_order_and_sequence_type_do_not_change_a_hash(value, rng):
    assert content_hash(rearranged(value, rng)) == content_hash(value)


@given(data)
def test_the_canonical_form_loses_nothing(value):
    """So different values have different hashes."""
    restored = json.loads(canonical_json(value))
    assert restored == value
    assert content_hash(restored) == content_hash(value) != content_hash(value, namespace="other")


def test_equal_values_of_other_types_hash_alike():
    mode = enum.Enum("Mode", {"FAST": "fast"}, type=str)
    given = {"k": np.int64(3), "t": np.float32(0.5), mode.FAST: mode.FAST, "z": -0.0, "s": {8, 0}, 1: None}
    assert canonical_json(given) == b'{"1":null,"fast":"fast","k":3,"s":[0,8],"t":0.5,"z":0.0}'
    assert len({content_hash(value) for value in (1, True, "1", [1], None)}) == 5


@pytest.mark.parametrize(
    ("value", "error"), [(float("nan"), ValueError), (object(), TypeError), ({1: "a", "1": "b"}, TypeError)]
)
def test_values_without_a_canonical_form_are_refused(value, error):
    with pytest.raises(error):
        canonicalize([value])


def test_credentials_never_reach_disk_and_other_tokens_stay_readable():
    parameters = {"api_key": "one", "apiKey": "two", "max_tokens": 5, "eos_token": "</s>"}
    expected = parameters | {"api_key": REDACTED, "apiKey": REDACTED}
    assert stored_parameters(Candidate(parameters)) == expected
    assert json.loads(storage_json({"nested": [parameters]})) == {"nested": [expected]}
    assert secrets_in({"nested": [parameters, Secret("three")]}) == ["one", "two", "three"]


@pytest.mark.parametrize(("name", "wrap"), [("choice", Secret), ("choice", SecretStr), ("api_key", str)])
def test_two_secrets_are_two_candidates(name, wrap):
    first, again, second = (Candidate({name: wrap(text)}) for text in ("hunter1", "hunter1", "hunter2"))
    assert candidate_key(first) == candidate_key(again) != candidate_key(second)
    assert "hunter" not in json.dumps(stored_parameters(first))


def test_objects_are_told_apart_as_choices():
    fast, slow = (dataclasses.make_dataclass(name, ["k"]) for name in ("Fast", "Slow"))
    choices = [fast(1), fast(2), slow(1), lambda: 1, lambda: 2, Secret(b"a"), Secret(b"b")]
    assert len({value_key("choice", choice) for choice in choices}) == len(choices)
    assert value_key("choice", fast(1)) == value_key("choice", fast(1))


def test_sensitive_names():
    hidden = "OPENAI_API_KEY x-api-key apikey accessToken hf_token token client_secret Authorization password"
    shown = "max_tokens maxTokens eos_token token_limit tokenizer top_k key author keywords secretary"
    assert [name for name in f"{hidden} {shown}".split() if is_sensitive(name)] == hidden.split()


@pytest.mark.parametrize(
    "text",
    [
        "bad key sk-hunter2abcdef",
        "postgresql://me:hunter2@db/x",
        "Authorization: Bearer hunter2abcdef",
        "GET /v1?api_key=hunter2&x=1",
        "{'password': 'hunter2'}",
    ],
)
def test_credentials_in_text_are_masked(text):
    assert "hunter2" not in redact_text(text)


def test_ordinary_text_is_kept_and_known_secrets_are_not():
    assert (
        redact_text("max_tokens=4096 refused for oak", ["oak"]) == f"max_tokens=4096 refused for {REDACTED}"
    )
    assert "oak" not in f"{Secret('oak')} {Secret('oak')!r} {Candidate({'a': Secret('oak')})}"


@pytest.mark.parametrize(
    "build",
    [
        lambda: Candidate({}),
        lambda: Candidate({" ": 1}),
        lambda: MetricValue("", 1),
        lambda: MetricValue("a", 1, coverage=float("nan")),
        lambda: UsageRecord(""),
        lambda: UsageRecord("a", cost=-1),
        lambda: CacheKey("a", "A" * 64),
        lambda: CacheKey("../a", "a" * 64),
        lambda: CacheKey("a" * 129, "a" * 64),
        lambda: CacheKey("a", "a" * 64, 0),
    ],
)
def test_bad_values_are_refused(build):
    with pytest.raises(ValueError):
        build()


def test_unknown_is_not_zero():
    assert MetricValue("a", 0.0).available
    assert not MetricValue("a", float("nan")).available
    assert not MetricValue("a", 1.0, ValueStatus.UNAVAILABLE).available
    usage = UsageRecord("a", input_tokens=np.int64(3), cost=float("nan"))
    assert (type(usage.input_tokens), usage.cost) == (int, None)


def test_each_part_of_a_cache_key_counts():
    keys = [CacheKey.from_parts(*parts) for parts in (("a", "xy"), ("a", "x", "y"), ("b", "xy"))]
    keys.append(CacheKey.from_parts("a", "xy", format_version=2))
    assert len({key.digest for key in keys}) == 4


def test_error_details_are_redacted():
    error = errors.AdapterError("m", retryable=True, details={"a": [{"api_key": "k"}], "b": Secret("k")})
    assert error.as_dict() == {
        "code": "adapter.failed",
        "message": "m",
        "stage": None,
        "retryable": True,
        "details": {"a": [{"api_key": REDACTED}], "b": REDACTED},
    }


@pytest.mark.parametrize(
    "error",
    [
        errors.AdapterError("m", retryable=True),
        errors.MissingOptionalDependencyError("RAGAS", "ragas"),
        errors.SyncInAsyncContextError(),
    ],
)
def test_errors_can_cross_processes(error):
    for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error)):
        assert (type(twin), str(twin), twin.as_dict()) == (type(error), str(error), error.as_dict())


def test_secrets_of_bytes_are_told_apart():
    assert len({content_hash(Secret(value)) for value in (b"a", b"b", "a", "61")}) == 4
