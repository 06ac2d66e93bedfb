import collections
import dataclasses
import datetime as dt
import enum
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables.utils import AddableDict
from pydantic import BaseModel, ConfigDict, HttpUrl, SecretStr, field_validator

from tunarag import Secret
from tunarag.outputs import MAX_BYTES, decode_output, encode_output, output_digest, readable_output


class Mode(enum.StrEnum):
    FAST = "fast"


class Hit(NamedTuple):
    id: str
    score: float


@dataclasses.dataclass(frozen=True, slots=True)
class Cited:
    pages: tuple


class Answer(BaseModel):
    model_config = ConfigDict(extra="allow")
    text: str
    source: HttpUrl | None = None
    _rank: int = 0

    @field_validator("text")
    @classmethod
    def exclaim(cls, text):
        return text + "!"


VALUES = [
    *("", "\ud83d\ude00\ud800", ["\ud83d\ude00"], {"$": "tuple", "v": []}, {"b": 1, "a": 2}, -0.0, 10**30),
    *({1: "a", (2, 3): None, None: 1}, bytearray(b"\xff"), 1 + 2j, Path("a/b"), Decimal("1.10")),
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    *(collections.OrderedDict(a=1), collections.Counter("aab"), collections.defaultdict(list, a=[1])),
    *(Mode.FAST, Hit("a", 0.5), Cited((1, 2)), SimpleNamespace(a=(1,)), AddableDict(a=1)),
    Answer(text="a", source="https://example.com/a", more={1}),
    *(np.float32(0.1), np.float64(0.1), np.int64(3), np.bool_(True), np.str_("a"), np.datetime64("2024-01")),
    *(np.arange(6, dtype="f4").reshape(2, 3).T, np.array(3), np.empty((0, 2)), np.array([{1}, "a"])),
    {"answer": AIMessage("a").text, "context": [Document("d", id="1", metadata={"s": np.float32(1)})]},
    AIMessage("a", tool_calls=[{"name": "f", "args": {"x": 1}, "id": "1"}]),
    types.Content(role="model", parts=[types.Part(text="a", thought_signature=b"\x00")]),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_types_and_values_come_back(value):
    body = encode_output(value)
    restored = decode_output(body)
    assert type(restored) is type(value)
    assert repr(restored) == repr(value)
    assert isinstance(value, np.ndarray) or restored == value
    assert encode_output(restored) == body
    json.dumps(readable_output(body), allow_nan=False, ensure_ascii=False).encode()


keys = st.one_of(st.none(), st.booleans(), st.integers(), st.text(st.characters()), st.binary(), st.uuids())
leaves = st.one_of(keys, st.floats(), st.dates(), st.datetimes(), st.times(), st.timedeltas(), st.decimals())


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner)))
def test_any_plain_data_comes_back(value):
    assert repr(decode_output(encode_output(value))) == repr(value)


def test_equal_sets_give_equal_bytes():
    assert list({0, 8}) != list({8, 0})
    assert encode_output({0, 8}) == encode_output({8, 0})
    assert decode_output(encode_output([{0, 8}, frozenset("a")])) == [{0, 8}, frozenset("a")]


def test_what_cannot_be_stored_is_none():
    @dataclasses.dataclass
    class Local:
        a: int

    cycle, doubling = [], ["a" * 1000]
    cycle.append(cycle)
    for _ in range(60):
        doubling = [doubling, doubling]
    for value in (object(), [len], cycle, doubling, "a" * MAX_BYTES, Local(1), Secret("k"), SecretStr("k")):
        assert encode_output(value) is None


@pytest.mark.parametrize("name", [b"gone:Cited", b"os:system", b"subprocess:Popen", b"this:s"])
def test_only_loaded_data_types_are_built(name):
    body = encode_output(Cited((1,))).replace(f"{__name__}:Cited".encode(), name)
    with pytest.raises(ValueError, match=name.decode()):
        decode_output(body)
    assert "this" not in sys.modules
    assert readable_output(body) == {"pages": [1]}


@pytest.mark.parametrize("value", [Cited((1,)), Answer(text="a")])
def test_a_type_that_gained_a_required_field_is_refused(value):
    with pytest.raises(ValueError, match="has changed"):
        decode_output(encode_output(value).replace(b'"pages"', b'"old"').replace(b'"text"', b'"old"'))


@pytest.mark.parametrize("body", [b"", b"x1", b"j{", b"s\xff", b't{"$":"eval","v":"1"}', b't{"$":"set"}'])
def test_damaged_bytes_are_a_value_error(body):
    with pytest.raises(ValueError):
        decode_output(body)


def test_a_new_process_loads_framework_types_by_itself():
    script = "import sys, tunarag.outputs as o; print(repr(o.decode_output(sys.stdin.buffer.read())))"
    value = [Document("d", metadata={"page": 1})]
    done = subprocess.run([sys.executable, "-c", script], input=encode_output(value), capture_output=True)
    assert done.stdout.decode().strip() == repr(value)


def test_the_digest_ignores_random_ids_and_key_order():
    def digest(random, text="a", argument=1, source=1):
        call = {"name": "f", "args": {"id": argument}, "id": random}
        messages = [AIMessage(text, id=random, tool_calls=[call]), ToolMessage("r", tool_call_id=random)]
        return output_digest(encode_output([*messages, Document("d", id=random, metadata={"id": source})]))

    assert digest("x") == digest("y")
    assert len({digest("x"), digest("x", text="b"), digest("x", argument=2), digest("x", source=2)}) == 4
    assert output_digest(encode_output({"a": 1, "b": 2})) == output_digest(encode_output({"b": 2, "a": 1}))
    assert output_digest(encode_output({"id": 1})) != output_digest(encode_output({"id": 2}))


def test_readable_output_is_plain():
    value = {"docs": [Document("d")], 1: float("nan"), "grid": np.eye(2), "raw": b"abc"}
    assert readable_output(encode_output(value)) == {
        "docs": [{"metadata": {}, "page_content": "d", "type": "Document"}],
        "1": "nan",
        "grid": [[1, 0], [0, 1]],
        "raw": "<3 bytes>",
    }
