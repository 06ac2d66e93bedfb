"""A pipeline declared once, to be served to Traigent or tuned locally."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunarag.contracts import Dataset, Evaluator
from tunarag.domain import Candidate
from tunarag.errors import ConfigurationError
from tunarag.evaluation.evaluator import metric_names
from tunarag.evaluation.kwargs import EvaluationKwarg, with_defaults
from tunarag.evaluation.objective import Objective
from tunarag.integrations.adapter import Adapter
from tunarag.policies import Exploration, PromotionPolicy
from tunarag.retry import RetryPolicy
from tunarag.search.space import SearchSpace

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,255}")
_ID_RULE = "up to 256 letters, digits, dots, dashes and underscores, starting with a letter or digit"


class Tunable:
    """A pipeline, what to tune in it, and how to judge it. Raises `ConfigurationError` if they do not fit.

    `dataset` may be a mapping from benchmark ids to datasets; a lone one takes the tunable's id. `defaults`
    is what runs in production today. With `combined`, the service scores each output as it runs it. With
    `send_outputs`, it puts the pipeline's output, and so your content, in its responses.
    """

    def __init__(
        self,
        *,
        id: str,
        adapter: Adapter,
        space: SearchSpace,
        dataset: Dataset | Mapping[str, Dataset],
        evaluators: Sequence[Evaluator],
        objective: Objective,
        defaults: Mapping[str, Any] | Candidate | None = None,
        retry_policy: RetryPolicy | None = None,
        exploration: Exploration | None = None,
        promotion_policy: PromotionPolicy | None = None,
        evaluation_kwargs: Sequence[EvaluationKwarg] = (),
        combined: bool = False,
        send_outputs: bool = False,
    ) -> None:
        if not isinstance(id, str) or not _ID.fullmatch(id):
            raise ConfigurationError(f"a tunable's id is {_ID_RULE}, not {id!r:.80}")
        self.id = id
        self.adapter = adapter
        self.space = space
        self.objective = objective
        self.retry_policy = retry_policy or RetryPolicy()
        self.exploration = exploration
        self.promotion_policy = promotion_policy
        self.combined = combined
        self.send_outputs = send_outputs
        try:
            self._check_types()
            self.datasets = _by_benchmark(id, dataset)
            self.evaluation_kwargs = _listed("evaluation_kwargs", evaluation_kwargs)
            self.evaluators = with_defaults(_checked_evaluators(evaluators), self.evaluation_kwargs)
            self.defaults = self._checked_defaults(defaults)
            self._check_metrics()
            self.warnings = tuple(adapter.check_parameters(space.parameters))
            """About parameters that may tune nothing."""
        except (TypeError, ValueError, ConfigurationError) as error:
            raise ConfigurationError(f"tunable {id!r}: {error}") from None

    def __repr__(self) -> str:
        return f"Tunable(id={self.id!r})"

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The metrics that its evaluators declare. One that declares none may report others."""
        return tuple(name for evaluator in self.evaluators for name in metric_names(evaluator) or ())

    def _check_types(self) -> None:
        required = {
            "adapter": Adapter,
            "space": SearchSpace,
            "objective": Objective,
            "retry_policy": RetryPolicy,
            "combined": bool,
            "send_outputs": bool,
        }
        optional = {"exploration": Exploration, "promotion_policy": PromotionPolicy}
        for name, kind in (required | optional).items():
            value = getattr(self, name)
            if not isinstance(value, kind) and (value is not None or name in required):
                wanted = "LangChainAdapter, LangGraphAdapter or GoogleADKAdapter" if kind is Adapter else None
                raise TypeError(
                    f"{name} must be of type {wanted or kind.__name__}, not {type(value).__name__}"
                )

    def _checked_defaults(self, defaults: Mapping[str, Any] | Candidate | None) -> Candidate | None:
        if defaults is None:
            return None
        try:
            return self.space.validate(defaults.parameters if isinstance(defaults, Candidate) else defaults)
        except ValueError as error:
            raise ValueError(f"defaults must be a whole candidate of the space: {error}") from None

    def _check_metrics(self) -> None:
        if repeated := [name for name, count in Counter(self.metric_names).items() if count > 1]:
            raise ValueError(f"two evaluators report the metric {repeated[0]!r}")
        terms = [term.metric for term in self.objective.terms]
        declared = all(metric_names(evaluator) is not None for evaluator in self.evaluators)
        if declared and (problem := self.objective.unserved_by(self.metric_names)):
            raise ValueError(problem)
        if self.promotion_policy and (stray := self.promotion_policy.metrics - set(terms)):
            raise ValueError(f"the promotion policy names {min(stray)!r}, which is not in the objective")


def _by_benchmark(tunable_id: str, dataset: Dataset | Mapping[str, Dataset]) -> dict[str, Dataset]:
    datasets = dict(dataset) if isinstance(dataset, Mapping) else {tunable_id: dataset}
    if not datasets:
        raise ValueError("dataset must name at least one benchmark")
    for name, examples in datasets.items():
        if not isinstance(name, str) or not name.strip() or len(name) > 256 or not name.isprintable():
            raise ValueError(f"a benchmark's id is a printable text of 1 to 256 characters, not {name!r:.80}")
        if not hasattr(examples, "__aiter__") or not hasattr(examples, "version"):
            raise TypeError(
                f"a {type(examples).__name__} is not a dataset; "
                "use EvaluationDataset.from_file, EvaluationDataset.from_records or InMemoryDataset"
            )
    return datasets


def _checked_evaluators(evaluators: Sequence[Evaluator]) -> tuple[Evaluator, ...]:
    listed = _listed("evaluators", evaluators)
    if not listed:
        raise ValueError("evaluators must not be empty")
    for evaluator in listed:
        if not callable(getattr(evaluator, "evaluate", None)):
            raise TypeError(
                f"a {type(evaluator).__name__} is not an evaluator; wrap a function in MetricEvaluator"
            )
    return listed


def _listed(name: str, values: Any) -> tuple[Any, ...]:
    if not isinstance(values, Iterable) or isinstance(values, str | Mapping):
        raise TypeError(f"{name} must be a list, even of one")
    return tuple(values)
