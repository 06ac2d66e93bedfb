import dataclasses
import json
import time
from email.utils import formatdate
from functools import cache

import httpx
import pytest

from tunarag import AdapterError, RetryPolicy
from tunarag.failures import MAX_MESSAGE, MAX_RETRY_AFTER, MAX_TRACEBACK, Failure

MESSAGES = [{"role": "user", "content": "hi"}]


@cache
def client(name):
    if name == "httpx":
        return httpx.Client(trust_env=False)
    module = pytest.importorskip(name)
    kind = module.OpenAI if name == "openai" else module.Anthropic
    return kind(api_key="x", max_retries=0, http_client=module.DefaultHttpxClient(trust_env=False))


@cache
def gemini():
    return pytest.importorskip("google.genai").Client(api_key="x", vertexai=False)


def call(name, url, timeout):
    if name == "httpx":
        client(name).post(url, json={}, timeout=timeout).raise_for_status()
    elif name == "google":
        options = {"base_url": url, "timeout": int(timeout * 1000)}
        gemini().models.generate_content(model="m", contents="hi", config={"http_options": options})
    else:
        api = client(name).with_options(base_url=url, timeout=timeout)
        create = api.chat.completions.create if name == "openai" else api.messages.create
        create(model="m", messages=MESSAGES, max_tokens=1)


def failure_of(name, url, timeout=10):
    try:
        call(name, url, timeout)
    except Exception as error:
        failure = Failure.of(error, "adapter")
        assert RetryPolicy().is_retryable(error) is failure.retryable
        return failure
    pytest.fail("the call succeeded")


@pytest.mark.parametrize("name", ["openai", "anthropic", "google", "httpx"])
def test_real_provider_errors(provider, name):
    for status in (400, 401, 404, 408, 429, 500, 503, 529):
        failure = failure_of(name, provider(status))
        assert (failure.status, failure.retry_after) == (status, 7)
        assert failure.retryable is (status not in (400, 401, 404))
        assert failure.rate_limited is (status == 429)
    for failure in failure_of(name, provider("slow"), 0.05), failure_of(name, provider("refused")):
        assert (failure.retryable, failure.status) == (True, None)


def test_an_empty_account_is_not_a_rate_limit(provider):
    failure = failure_of("openai", provider("broke"))
    assert (failure.status, failure.retryable, failure.rate_limited) == (429, False, False)


def caused(error, cause):
    error.__cause__ = cause
    return error


class Touchy(Exception):
    @property
    def response(self):
        raise RuntimeError("no response was set")

    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("error", "retryable"),
    [
        (TimeoutError(), True),
        (ConnectionResetError(), True),
        (ValueError("429 timeout"), False),
        (AdapterError("x", retryable=True), True),
        (caused(AdapterError("x"), TimeoutError()), False),
        (caused(RuntimeError(), ConnectionError()), True),
        (ExceptionGroup("tasks", [ValueError(), TimeoutError()]), True),
        (SystemExit(1), False),
        (Touchy(), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_retried(error, retryable):
    assert Failure.of(error, "adapter").retryable is retryable


def test_a_cycle_of_causes_ends():
    first = ValueError()
    assert not Failure.of(caused(first, caused(KeyError(), first)), "adapter").retryable


def test_retry_after_forms():
    def wait(header):
        response = httpx.Response(429, headers={"Retry-After": header})
        return Failure.of(httpx.HTTPStatusError("", request=None, response=response), "adapter").retry_after

    assert wait(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=10)
    headers = ["0.5", "-3", "86400", "inf", "nan", "soon"]
    assert [wait(header) for header in headers] == [0.5, 0, MAX_RETRY_AFTER, MAX_RETRY_AFTER, None, None]


def test_a_failure_is_redacted_bounded_json():
    known, likely = "hunter-" + "two", "sk-" + "a" * 20
    try:
        raise ValueError(f"{known} {likely} \0\ud800 " + "x" * 1_000_000) from KeyError(known)
    except ValueError as error:
        failure = Failure.of(error, "adapter", iter([known]))
    stored = json.dumps(dataclasses.asdict(failure), ensure_ascii=False).encode().decode()
    assert known not in stored and likely not in stored and "\\u0000" not in stored
    assert Failure(**json.loads(stored)) == failure
    assert len(failure.message) <= MAX_MESSAGE and len(failure.traceback) <= MAX_TRACEBACK
    assert "test_a_failure_is_redacted_bounded_json" in failure.traceback
    assert failure.summary == "adapter failed: ValueError"


def test_retry_policy_figures():
    policy = RetryPolicy()
    assert [policy.delay_before_retry(number) for number in (0, 1, 2, 6, 10**6)] == [0.5, 1, 2, 30, 30]
    assert (policy.max_attempts, policy.lease_seconds) == (3, 360)
    assert RetryPolicy(trial_timeout_seconds=None).lease_seconds == 86_400
    with pytest.raises(ValueError, match="negative"):
        policy.delay_before_retry(-1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_retries", -1),
        ("max_retries", True),
        ("sample_timeout_seconds", 0),
        ("trial_timeout_seconds", float("inf")),
        ("base_delay_seconds", 31),
        ("max_delay_seconds", float("nan")),
    ],
)
def test_a_bad_retry_policy_names_the_field(name, value):
    with pytest.raises(ValueError, match=name):
        RetryPolicy(**{name: value})
