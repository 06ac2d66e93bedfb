"""A search space as Traigent sees it. Prompts, secrets and objects travel as labels."""

from collections.abc import Hashable, Mapping, Sequence
from enum import Enum
from random import Random
from typing import Any

from tunarag.candidates import stored_value, value_key
from tunarag.checks import is_number
from tunarag.domain import Candidate
from tunarag.redaction import is_sensitive, redact_text
from tunarag.search.parameters import FloatRange, IntegerRange, Parameter, accepted_by, choice_key, levels_of
from tunarag.search.space import SearchSpace
from tunarag_service.serving.names import identifier

MAX_CHOICES = 1000  # the contract's
MAX_PARAMETERS = 200
_SHORT = 64
_LOG_POINTS = 32
_DRAWS = 1000


def label(name: str, value: Any) -> Any:
    """What a choice travels as. It depends on nothing but the choice and its parameter's name."""
    plain = value.value if isinstance(value, Enum) else value
    if plain is None or isinstance(plain, bool):
        return plain
    if not is_sensitive(name):
        if is_number(plain):
            return plain if isinstance(plain, int) else float(plain)
        if isinstance(plain, str) and _is_a_word(plain):
            return str(plain)
    return f"{identifier(name)[:_SHORT]}_{value_key(name, value)[:10]}"


class LabelledSpace:
    """Raises `ValueError` for a space that the contract cannot describe."""

    def __init__(self, space: SearchSpace, defaults: Candidate | None) -> None:
        if len(space.parameters) > MAX_PARAMETERS:
            raise ValueError(f"Traigent takes at most {MAX_PARAMETERS} parameters")
        self._space = space
        self._names: dict[str, str] = {}
        self._choices: dict[str, dict[Hashable, Any]] = {}
        self.variables: list[dict[str, Any]] = []
        self.labels: dict[str, dict[str, Any]] = {}
        """For the store: by parameter, what each label stands for, with credentials masked."""
        for name, parameter in space.parameters.items():
            if (other := self._names.setdefault(identifier(name), name)) != name:
                raise ValueError(f"the parameters {other!r} and {name!r} would travel under one name")
            default = [defaults.parameters[name]] if defaults else []
            variable = {"name": identifier(name), **self._domain(name, parameter, default)}
            self.variables.append({**variable, "default": label(name, *default)} if default else variable)

    def candidate(self, config: Mapping[str, Any]) -> Candidate:
        """Raises a `ValueError` that names keys, never values."""
        values = {}
        for key, value in config.items():
            if key not in self._names:
                raise ValueError(f"{key!r:.80} is unknown; the keys are {', '.join(self._names)}")
            name = self._names[key]
            if not (value is None or isinstance(value, str | bool) or is_number(value)):
                raise ValueError(f"{key} must be a text, a finite number, a boolean or null")
            choices = self._choices.get(name, {})
            if choice_key(value) in choices:
                value = choices[choice_key(value)]
            # Only a value that travels as itself, or a caller could test guesses at a secret.
            elif label(name, value) != value or not accepted_by(self._space.parameters[name], value):
                raise ValueError(f"{key} must be {self._allowed(key)}")
            values[name] = value
        if missing := [key for key in self._names if key not in config]:
            raise ValueError(f"it lacks {', '.join(missing)}")
        return self._space.validate(values)

    def _allowed(self, key: str) -> str:
        variable = next(each for each in self.variables if each["name"] == key)
        if variable["type"] == "enum":
            return "one of the values in the config space"
        low, high = variable["domain"]["range"]
        return f"{'an integer' if variable['type'] == 'int' else 'a number'} from {low} to {high}"

    def _domain(self, name: str, parameter: Parameter, default: list[Any]) -> dict[str, Any]:
        if isinstance(parameter, IntegerRange | FloatRange):
            even = not (parameter.log or parameter.step or is_sensitive(name))
            if even and parameter.minimum < parameter.maximum:
                kind = "int" if isinstance(parameter, IntegerRange) else "float"
                return {"type": kind, "domain": {"range": [parameter.minimum, parameter.maximum]}}
            values = sorted({*_spread(parameter), *default})
        else:
            values = [*_listed(name, parameter), *default]
        choices = self._choices[name] = {}
        sent = {}
        for value in values:
            shown = label(name, value)
            if choice_key(choices.setdefault(choice_key(shown), value)) != choice_key(value):
                raise ValueError(f"two choices of {name} would travel as one value")
            sent[choice_key(shown)] = shown
            if isinstance(shown, str) and shown != (stored := stored_value(name, value)):
                self.labels.setdefault(name, {})[shown] = stored
        return {"type": "enum", "domain": {"values": list(sent.values())}}


def _is_a_word(text: str) -> bool:
    return len(text) <= _SHORT and text.isprintable() and " " not in text and redact_text(text) == text


def _spread(parameter: IntegerRange | FloatRange) -> Sequence[float]:
    """The contract has no log scale, and the SDK ignores steps, so such a range travels as a list."""
    most = _LOG_POINTS if parameter.log else MAX_CHOICES - 1
    levels = parameter.levels()
    if levels is not None and len(levels) <= most:
        return levels
    points = [parameter.from_unit(index / (most - 1)) for index in range(most)]
    if levels is not None:
        return points
    rounded = [type(point)(float(f"{point:.3g}")) for point in points]
    return [near if parameter.accepts(near) else point for near, point in zip(rounded, points, strict=True)]


def _listed(name: str, parameter: Parameter) -> Sequence[Any]:
    levels = levels_of(parameter)
    if levels is None:
        generator = Random(0)
        return [parameter.sample(generator) for _ in range(_DRAWS - 1)]
    if len(levels) > MAX_CHOICES:
        raise ValueError(f"{name} has {len(levels)} choices, and Traigent takes at most {MAX_CHOICES}")
    return levels
