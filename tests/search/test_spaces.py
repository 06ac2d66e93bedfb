import json
import math
import statistics
from enum import Enum
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.prompts import ChatPromptTemplate

from tests.support.spaces import Even
from tunarag import Categorical, FloatRange, IntegerRange, Param, SearchSpace, Secret
from tunarag.candidates import candidate_key, stored_parameters


@pytest.mark.parametrize(
    ("declare", "error", "message"),
    [
        (lambda: IntegerRange(2, 1), ValueError, "must not exceed"),
        (lambda: IntegerRange(1.0, 2), TypeError, "must be integers"),
        (lambda: IntegerRange(True, 2), TypeError, "must be integers"),
        (lambda: IntegerRange(0, 8, log=True), ValueError, "above 0"),
        (lambda: IntegerRange(0, 8, step=0), ValueError, "step"),
        (lambda: FloatRange(0, math.inf), ValueError, "finite"),
        (lambda: FloatRange(0, 1, step=-1), ValueError, "step"),
        (lambda: FloatRange(0, 1, step=1e-300), ValueError, "step"),
        (lambda: Categorical(()), ValueError, "empty"),
        (lambda: Categorical("small"), TypeError, "list or tuple"),
        (lambda: Categorical({"a", "b"}), TypeError, "list or tuple"),
        (lambda: Categorical((object(), object())), ValueError, "choice 2 cannot be told"),
        (lambda: SearchSpace({}), ValueError, "at least one"),
        (lambda: SearchSpace({" ": IntegerRange(1, 2)}), ValueError, "names"),
        (lambda: SearchSpace({"top_k": [1, 2]}), TypeError, "top_k must be"),
    ],
)
def test_a_bad_declaration_says_what_is_wrong(declare, error, message):
    with pytest.raises(error, match=message):
        declare()


@pytest.mark.parametrize(
    ("parameter", "levels"),
    [
        (IntegerRange(100, 350, step=100), [100, 200, 300]),
        (FloatRange(0, 0.3, step=0.1), [0, 0.1, 0.2, 0.3]),
        (FloatRange(-0.3, 0.1, step=0.1), [-0.3, -0.2, -0.1, 0, 0.1]),
        (FloatRange(0, 1, step=0.3), [0, 0.3, 0.6, 0.9]),
        (FloatRange(0, 1, step=1 / 3), [0, 0.333333333333333, 0.666666666666667, 1]),
        (FloatRange(2, 2), [2]),
        (IntegerRange(1, 4, log=True), [1, 2, 3, 4]),
        (Categorical((1, 1.0, True, None, "1")), [1, True, None, "1"]),
    ],
)
def test_levels_are_exactly_what_is_drawn(parameter, levels):
    generator = Random(0)
    assert list(parameter.levels()) == levels
    assert {repr(parameter.sample(generator)) for _ in range(200)} == set(map(repr, parameter.levels()))


@st.composite
def ranges(draw):
    log = draw(st.booleans())
    if draw(st.booleans()):
        low = draw(st.integers(1 if log else -1000, 1000))
        step = draw(st.none() | st.integers(1, 50))
        return IntegerRange(low, low + draw(st.integers(0, 10**6)), log=log, step=step)
    low = draw(st.floats(1e-6 if log else -100, 100))
    step = draw(st.none() | st.floats(1e-3, 10))
    return FloatRange(low, low + draw(st.floats(0, 100)), log=log, step=step)


@given(ranges(), st.floats(-1, 2), st.randoms(use_true_random=True))
def test_a_range_accepts_all_that_it_gives(parameter, share, generator):
    value = parameter.from_unit(share)
    assert parameter.accepts(value)
    assert parameter.accepts(parameter.sample(generator))
    assert parameter.from_unit(parameter.to_unit(value)) == pytest.approx(value, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("parameter", [IntegerRange(1, 10_000, log=True), FloatRange(1, 10_000, log=True)])
def test_a_log_range_centres_on_the_geometric_mean(parameter):
    generator = Random(0)
    assert 80 < statistics.median(parameter.sample(generator) for _ in range(4000)) < 125
    assert parameter.from_unit(0.5) == pytest.approx(100)


def test_huge_ranges_are_never_listed():
    space = SearchSpace({"a": IntegerRange(0, 10**15), "b": FloatRange(0, 1, step=1e-8)})
    assert space.size() == (10**15 + 1) * (10**8 + 1)
    assert next(space.candidates()).parameters == {"a": 0, "b": 0}
    wider = SearchSpace({"seed": IntegerRange(0, 2**64)})
    assert wider.validate(wider.sample(Random(0)).parameters)


SPACE = SearchSpace(
    {"top_k": IntegerRange(1, 9, step=2), "heat": FloatRange(0, 1, step=0.1), "size": Categorical((1, 2.0))}
)
GOOD = {"top_k": 3, "heat": 0.3, "size": 1}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("top_k", value) for value in (True, 3.0, "3", 2, 11, None, [3])],
        *[("heat", value) for value in (True, 0.35, 1.1, math.nan, 10**400, "0.3")],
        *[("size", value) for value in (True, "1", 3, math.nan, [1], {"a": 1})],
        ("surplus", 1),
    ],
)
def test_validate_names_the_key_at_fault(name, value):
    with pytest.raises(ValueError, match=name):
        SPACE.validate({**GOOD, name: value})


def test_validate_names_a_missing_key():
    with pytest.raises(ValueError, match="size is missing"):
        SPACE.validate({"top_k": 3, "heat": 0.3})


def test_equal_values_in_other_forms_are_one_candidate():
    loose = SPACE.validate({"size": 2, "heat": 0.1 + 0.2, "top_k": np.int64(3)})
    assert json.dumps(loose.parameters) == '{"top_k": 3, "heat": 0.3, "size": 2.0}'


def test_numpy_declarations_give_plain_numbers():
    space = SearchSpace(
        {"a": Categorical(np.arange(2, 3)), "b": IntegerRange(np.int32(4), np.int64(4), step=np.int64(1))}
    )
    assert json.dumps(space.sample(Random(0)).parameters) == '{"a": 2, "b": 4}'
    assert json.loads(json.dumps(space.describe()))["b"]["minimum"] == 4


class Mode(Enum):
    FAST = "fast"
    SLOW = "slow"


class Window:
    def sample(self, generator):
        return (generator.randint(0, 2), 5)

    def accepts(self, value):
        return isinstance(value, tuple)

    def describe(self):
        return {"type": "window"}


def varied_space():
    return SearchSpace(
        {
            "prompt": Categorical([ChatPromptTemplate.from_template(f"{w}: {{q}}") for w in ("Say", "Cite")]),
            "login": Categorical((Secret("hunter-one"), Secret("hunter-two"))),
            "api_key": Categorical(("hunter-three", "hunter-four")),
            "client": Categorical(({"password": "hunter-five"}, {"password": "hunter-six"})),
            "mode": Categorical(tuple(Mode)),
            "heat": FloatRange(0, 1),
            "even": Even(10**6),
            "window": Window(),
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_stored_candidate_comes_back_live_in_a_new_space(seed):
    candidate = varied_space().sample(Random(seed))
    stored = json.loads(json.dumps(stored_parameters(candidate)))
    assert varied_space().restore(stored, candidate_key(candidate)) == candidate
    assert varied_space().restore(stored, "another hash") is None
    assert varied_space().restore({"heat": 0.5}, candidate_key(candidate)) is None


def test_credentials_stay_out_of_descriptions_fingerprints_and_errors():
    space = varied_space()
    with pytest.raises(ValueError, match="api_key") as refusal:
        space.validate({**space.sample(Random(0)).parameters, "api_key": "hunter-seven"})
    assert "hunter" not in f"{space.describe()} {space.fingerprint()} {refusal.value}"


def test_a_value_that_breaks_a_custom_parameter_is_refused_by_name():
    with pytest.raises(ValueError, match="even"):
        SearchSpace({"even": Even(4)}).validate({"even": "two"})


def test_the_fingerprint_follows_every_part_of_the_declaration():
    def declared(a=None, b=("x", "y"), limit=3, maximum=4):
        parameters = {"a": a or IntegerRange(1, 4), "b": Categorical(b), "c": Even(maximum)}
        return json.dumps(SearchSpace(parameters, constraints=[Param("a") < limit]).fingerprint())

    variants = [
        declared(),
        declared(a=IntegerRange(1, 4, log=True)),
        declared(b=("x", Secret("y"))),
        declared(b=("x", Secret("z"))),
        declared(limit=4),
        declared(maximum=6),
    ]
    assert declared() == variants[0]
    assert len(set(variants)) == len(variants)
