from random import Random
from types import SimpleNamespace

import pytest

from tests.support.spaces import CONSTRAINED_POINTS, constrained_space, point
from tunarag import (
    Categorical,
    FloatRange,
    Forbid,
    IntegerRange,
    Param,
    SearchSpace,
    SearchSpaceError,
    Secret,
    When,
)

PARAMETERS = {
    "a": IntegerRange(0, 4),
    "b": FloatRange(-1, 1, step=0.5),
    "limit": Categorical((None, 1, 3)),
    "drafter": Categorical(('it\'s "odd" && = !', "small", Secret("hunter"))),
    "checker": Categorical(("small", "large", Secret("hunter"))),
    "rerank": Categorical((False, True)),
}
a, b, limit, drafter, checker, rerank = map(Param, PARAMETERS)
RULES = [
    (a * 2 - 1 <= b + 3, lambda p: p.a * 2 - 1 <= p.b + 3),
    (10 - (a - b) > 8, lambda p: 10 - (p.a - p.b) > 8),
    (1 / (a + 1) >= 0.5, lambda p: p.a <= 1),
    (a == b, lambda p: p.a == p.b),
    (a + b != 1, lambda p: p.a + p.b != 1),
    (a.is_in([1, 3]) | (b < -0.5), lambda p: p.a in (1, 3) or p.b < -0.5),
    (Forbid(rerank.is_in([True]) & (a < 2)), lambda p: not (p.rerank and p.a < 2)),
    (When(~limit.is_in([None]), then=a <= limit), lambda p: p.limit is None or p.a <= p.limit),
    (drafter != checker, lambda p: p.drafter != p.checker),
    (When(drafter != "small", then=a == 0), lambda p: p.drafter == "small" or p.a == 0),
]


def label(name, value):
    return f"{name}-hidden" if isinstance(value, Secret) else value


@pytest.mark.parametrize(("rule", "meaning"), RULES)
def test_a_rule_and_its_rendered_form_mean_what_python_means(rule, meaning):
    space = SearchSpace(PARAMETERS, constraints=[rule])
    text = space.constraints[0].render(label)
    rendered = compile(text, "rule", "eval")
    assert "hunter" not in text
    allowed = 0
    for candidate in SearchSpace(PARAMETERS).candidates():
        values = candidate.parameters
        labelled = SimpleNamespace(**{name: label(name, value) for name, value in values.items()})
        expected = meaning(SimpleNamespace(**values))
        assert space.allows(values) == eval(rendered, {"params": labelled}) == expected
        allowed += expected
    assert space.size() == allowed


def test_samples_cover_what_is_allowed_evenly():
    space, generator = constrained_space(), Random(0)
    drawn = [point(space.sample(generator)) for _ in range(2800)]
    assert sorted(set(drawn)) == CONSTRAINED_POINTS == sorted(map(point, space.candidates()))
    assert all(150 < drawn.count(allowed) < 250 for allowed in CONSTRAINED_POINTS)


def test_validate_names_the_broken_constraint():
    with pytest.raises(ValueError, match="constraint 2, on low, style"):
        constrained_space().validate({"low": 2, "high": 3, "style": "b"})


def test_a_rule_that_cannot_be_calculated_is_broken_even_when_negated():
    for rule in (limit / a > 0, Forbid(limit / a <= 0)):
        space = SearchSpace(PARAMETERS, constraints=[rule])
        kept = {(c.parameters["limit"], c.parameters["a"]) for c in space.candidates()}
        assert kept == {(top, bottom) for top in (1, 3) for bottom in range(1, 5)}


def test_many_narrow_rules_do_not_multiply():
    names = [f"p{number}" for number in range(12)]
    space = SearchSpace(
        dict.fromkeys(names, IntegerRange(1, 2000)), constraints=[Param(name) == 7 for name in names]
    )
    assert space.size() == 1
    assert point(space.sample(Random(0))) == (7,) * 12


@pytest.mark.parametrize("parameter", [IntegerRange(1, 9), FloatRange(1, 9)])
def test_an_unsatisfiable_space_is_refused_when_declared(parameter):
    with pytest.raises(SearchSpaceError, match=r"constraints on x\b") as refusal:
        SearchSpace({"x": parameter, "free": parameter}, constraints=[Param("x") > 9])
    assert refusal.value.details == {"parameters": ["x"]}


def test_a_plain_function_is_a_constraint_with_no_rendered_form():
    space = SearchSpace({"x": IntegerRange(1, 9)}, constraints=[lambda values: values["x"] % 3 == 0])
    assert list(map(point, space.candidates())) == [(3,), (6,), (9,)]
    assert space.constraints[0].render(label) is None
    other = SearchSpace({"x": IntegerRange(1, 9)}, constraints=[lambda values: values["x"] % 3 == 1])
    assert space.fingerprint() != other.fingerprint()


@pytest.mark.parametrize("name", ["retriever.k", "k) or (1", "lambda", "__class__", "get"])
def test_a_name_that_the_sdk_would_misread_works_but_is_never_rendered(name):
    space = SearchSpace({name: IntegerRange(1, 9)}, constraints=[Param(name) < 3])
    assert space.size() == 2
    assert space.constraints[0].render(label) is None


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        (lambda: [Param("typo") < 1], ValueError, "typo"),
        (lambda: [drafter == "smal"], ValueError, "drafter with a value that it never takes"),
        (lambda: [a == True], ValueError, "never takes"),  # noqa: E712
        (lambda: [drafter < 3], ValueError, "drafter has no numbers"),
        (lambda: [a < "3"], TypeError, "finite numbers"),
        (lambda: [0 < a < 3], TypeError, "combine constraints"),
        (lambda: [a < 3 and b > 0], TypeError, "combine constraints"),
        (lambda: ["a < 3"], TypeError, "not a str"),
        (lambda: [a + 1], TypeError, "a constraint is a comparison"),
        (lambda: [drafter.is_in("small")], TypeError, "list of choices"),
        (lambda: a < 3, TypeError, "must be a list"),
    ],
)
def test_a_mistaken_rule_is_refused_when_declared(rules, error, message):
    with pytest.raises(error, match=message):
        SearchSpace(PARAMETERS, constraints=rules())
