"""Options of the scorers, which a caller may set for one evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tunarag.checks import is_integer, is_number
from tunarag.contracts import Evaluator
from tunarag.domain import MetricValue
from tunarag.evaluation.evaluator import accepted_kwargs, evaluate, metric_names

Scalar = bool | int | float | str


@dataclass(frozen=True, slots=True)
class EvaluationKwarg:
    """A keyword argument of one or more scorers. It has the type of its default, unless it has `choices`."""

    name: str
    default: Scalar
    _: KW_ONLY
    choices: Sequence[Scalar] | None = None
    bounds: tuple[float, float] | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier() and self.name.isascii()):
            raise ValueError(f"an evaluation kwarg's name must be an ASCII identifier, not {self.name!r}")
        if self.choices is not None:
            object.__setattr__(self, "choices", tuple(self.choices))
        if not all(
            isinstance(one, bool | str) or is_number(one) for one in (self.default, *(self.choices or ()))
        ):
            raise TypeError(f"the values of {self.name} must be booleans, finite numbers or texts")
        if self.bounds is not None and not (
            self.choices is None
            and len(self.bounds) == 2
            and all(map(is_number, (self.default, *self.bounds)))
        ):
            raise ValueError(
                f"the bounds of {self.name} must be two numbers around a number, without choices"
            )
        try:
            self.checked(self.default)
        except ValueError as error:
            raise ValueError(f"the default of {error}") from None

    @property
    def kind(self) -> str:
        if self.choices is not None:
            return "enum"
        if is_number(self.default):
            return "int" if is_integer(self.default) else "float"
        return "bool" if isinstance(self.default, bool) else "str"

    def checked(self, value: Any) -> Any:
        """The value as the scorers get it. Raises a ValueError that names the kwarg, never the value."""
        if self.choices is not None:
            for choice in self.choices:
                if choice == value and isinstance(choice, bool) == isinstance(value, bool):
                    return choice
            raise ValueError(f"{self.name} must be one of its choices")
        test = {"int": is_integer, "float": is_number}.get(self.kind)
        if not (test(value) if test else isinstance(value, type(self.default))):
            raise ValueError(f"{self.name} must be of type {self.kind}")
        if self.bounds and not self.bounds[0] <= value <= self.bounds[1]:
            raise ValueError(f"{self.name} must be from {self.bounds[0]} to {self.bounds[1]}")
        try:
            return float(value) if self.kind == "float" else value
        except OverflowError:
            raise ValueError(f"{self.name} is too large") from None


def with_defaults(
    evaluators: Sequence[Evaluator], kwargs: Sequence[EvaluationKwarg]
) -> tuple[Evaluator, ...]:
    """The evaluators with the declared defaults bound, so that served and local scores agree."""
    if not all(isinstance(kwarg, EvaluationKwarg) for kwarg in kwargs):
        raise TypeError("evaluation_kwargs must be EvaluationKwarg values")
    if len({kwarg.name for kwarg in kwargs}) < len(kwargs):
        raise ValueError("two evaluation kwargs have the same name")
    taken = [
        {kwarg.name: kwarg.default for kwarg in kwargs if accepted is None or kwarg.name in accepted}
        for accepted in map(accepted_kwargs, evaluators)
    ]
    for kwarg in kwargs:
        if not any(kwarg.name in defaults for defaults in taken):
            raise ValueError(f"no scorer takes the evaluation kwarg {kwarg.name!r}")
    return tuple(
        _WithDefaults(evaluator, defaults) if defaults else evaluator
        for evaluator, defaults in zip(evaluators, taken, strict=True)
    )


class _WithDefaults:
    def __init__(self, evaluator: Evaluator, defaults: Mapping[str, Any]) -> None:
        self.metric_names = metric_names(evaluator)
        self.accepted_kwargs = accepted_kwargs(evaluator)
        self._evaluator = evaluator
        self._defaults = defaults

    async def evaluate(self, output: Any, example: Any, **kwargs: Any) -> tuple[MetricValue, ...]:
        return await evaluate(self._evaluator, output, example, {**self._defaults, **kwargs})

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import digest_code

        return {"evaluator": digest_code(self._evaluator), "defaults": list(self._defaults.items())}
