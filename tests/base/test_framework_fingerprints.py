import inspect
import json
import os
import subprocess
import sys

import pytest
from langchain_core.prompts import PromptTemplate
from langchain_core.vectorstores import VectorStore

from tests.base import pipelines
from tunarag.fingerprints import describe_object, digest_code


def test_digests_hold_across_runs_and_processes():
    before, after = pipelines.before_and_after()
    assert before == after
    assert [each["vouched"] for each in before[1:]] == [True] * 8
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    script = subprocess.run([sys.executable, pipelines.__file__], env=environment, capture_output=True)
    assert json.loads(script.stdout) == [before, before]


@pytest.mark.parametrize("build", [pipelines.chain, pipelines.graph, pipelines.runner, pipelines.structured])
def test_every_setting_counts(build):
    original = digest_code(build())
    assert digest_code(build()) == original
    for name, parameter in inspect.signature(build).parameters.items():
        assert digest_code(build(**{name: parameter.default * 2})) != original, name


def test_a_hosted_model_counts_by_its_settings_and_not_its_key():
    from langchain_openai import ChatOpenAI

    def model(key="one", **settings):
        return ChatOpenAI(api_key=key, default_headers={"Authorization": key}, **settings)

    assert digest_code(model()) == digest_code(model("two"))
    assert digest_code(model())["vouched"]
    assert digest_code(model()) != digest_code(model(temperature=0.3))
    assert digest_code(model()) != digest_code(model(model="other"))
    shown = json.dumps(describe_object(model("hunter2", model="small")))
    assert "small" in shown
    assert "hunter2" not in shown


def test_an_external_store_is_not_vouched_for():
    from langchain_community.vectorstores import FAISS

    store = FAISS(None, None, None, {})
    assert isinstance(store, VectorStore)
    assert not digest_code(store.as_retriever())["vouched"]
    assert not digest_code(lambda: FAISS.from_texts([], None))["vouched"]


def test_choices_are_readable_and_distinct():
    choices = [PromptTemplate.from_template("Be brief. {q}"), PromptTemplate.from_template("Be kind. {q}")]
    choices += [len, str.upper, float("nan"), float("inf"), b"a", b"b", {1: 2}, {1: 3}, int, float]
    described = [json.dumps(describe_object(choice), allow_nan=False) for choice in choices]
    assert "Be brief." in described[0]
    assert len(set(described)) == len(choices)
