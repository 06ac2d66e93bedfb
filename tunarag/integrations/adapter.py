"""What the adapters of all frameworks share."""

import importlib
import inspect
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from tunarag.datasets.keyed import keyed
from tunarag.domain import Candidate, UsageRecord
from tunarag.errors import MissingOptionalDependencyError
from tunarag.metering import Meter, current_meter, langchain_usage
from tunarag.pricing import Price, checked_prices
from tunarag.threads import in_thread


class Adapter(ABC):
    """Runs one candidate on one example through a framework. It holds no state of any sample."""

    framework: ClassVar[str]
    _pipeline_noun: ClassVar[str]
    _calls_noun: ClassVar[str]
    _extra: ClassVar[str]
    _pipeline_class: ClassVar[str]

    def __init__(
        self,
        pipeline: Any,
        factory: Callable[[Candidate], Any] | None,
        mappers: Mapping[str, Callable[..., Any] | None],
        *,
        identity: Any,
        prices: Mapping[str, Price] | None,
        free: bool,
    ) -> None:
        if (pipeline is None) == (factory is None):
            raise ValueError(f"provide exactly one of {self._pipeline_noun} or factory")
        for name, function in {"factory": factory, **mappers}.items():
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable")
            if inspect.iscoroutinefunction(function):
                raise TypeError(f"{name} must be a plain function, not an async one")
        if not isinstance(free, bool):
            raise TypeError("free must be True or False")
        self.prices = checked_prices(prices)
        self.free = free
        self.identity = identity
        self._pipeline = pipeline
        self._factory = factory
        self._mappers = {name: mapper for name, mapper in mappers.items() if mapper is not None}
        self._required_class()
        langchain_usage()  # an ADK tool, too, may import and call LangChain in the middle of a sample
        self._fixed = None if pipeline is None else self._checked(pipeline)

    def __getstate__(self) -> Any:
        if "cloudpickle" not in sys.modules:  # then this is a copy or a plain pickle
            return vars(self)
        from tunarag.integrations.shipping import pack

        return pack(self)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, bytes):
            from tunarag.integrations.shipping import unpack

            unpack(self, state)
        else:
            vars(self).update(state)
        # A worker runs no constructor, and its first sample must not pay for these imports.
        self._required_class()
        langchain_usage()

    @property
    def has_factory(self) -> bool:
        return self._factory is not None

    def build(self, candidate: Candidate) -> Any:
        """What `invoke` takes as `pipeline`. With a factory this blocks, and the result is worth keeping."""
        return self._fixed if self._factory is None else self._checked(self._factory(candidate))

    async def invoke(self, pipeline: Any, candidate: Candidate, example: Any) -> Any:
        """The pipeline's output. Its usage goes to the current meter, also when it raises."""
        meter = current_meter() or Meter(self.framework)
        meter.component = f"{self.framework}.{self._calls_noun}"
        result = await self._call(pipeline, candidate, example, meter)
        if usage_mapper := self._mappers.get("usage_mapper"):
            meter.state_total(_usage_records(usage_mapper(result)))
        output_mapper = self._mappers.get("output_mapper")
        return output_mapper(result) if output_mapper else self._default_output(result)

    async def run(self, candidate: Candidate, example: Any) -> tuple[Any, tuple[UsageRecord, ...]]:
        """Builds and invokes the pipeline once, without the retries and storage of a study."""
        pipeline = await in_thread(self.build, candidate) if self.has_factory else self._fixed
        with Meter(self.framework, self.prices) as meter:
            output = await self.invoke(pipeline, candidate, example)
        return output, (await meter.aspend(self.free)).records

    def fingerprint(self) -> dict[str, Any]:
        from tunarag.fingerprints import digest_code

        code = {self._pipeline_noun: self._behaviour(), "factory": self._factory, **self._mappers}
        return {
            "integration": self.framework,
            **{name: digest_code(value) for name, value in code.items() if value is not None},
            "identity": self.identity,
        }

    def check_parameters(self, names: Iterable[str]) -> list[str]:
        """Warnings about parameters that may tune nothing. Raises for a name that the framework reserves."""
        return []

    @abstractmethod
    def input_identity(self, example: Any) -> Any:
        """The part of an example that the pipeline can see, as JSON data."""

    def _behaviour(self) -> Any:
        """The part of a fixed pipeline that decides its answers."""
        return self._pipeline

    def _default_output(self, result: Any) -> Any:
        return result

    def _required_class(self) -> Any:
        module, _, name = self._pipeline_class.rpartition(".")
        try:
            return getattr(importlib.import_module(module), name)
        except ImportError as error:
            raise MissingOptionalDependencyError(type(self).__name__, self._extra) from error

    def _checked(self, pipeline: Any) -> Any:
        required = self._required_class()
        if not isinstance(pipeline, required):
            hint = "; call its compile()" if hasattr(pipeline, "compile") else ""
            raise TypeError(
                f"{type(self).__name__} requires a real {required.__name__}, "
                f"not {type(pipeline).__name__}{hint}"
            )
        return self._prepare(pipeline)

    @abstractmethod
    def _prepare(self, pipeline: Any) -> Any:
        """Makes the user's pipeline ready for `_call`."""

    @abstractmethod
    async def _call(self, pipeline: Any, candidate: Candidate, example: Any, meter: Meter) -> Any:
        """The framework's own result, which the mappers get."""


class Stopwatch:
    """Adds the time of a `with` block to a meter, however the block ends."""

    def __init__(self, meter: Meter, component: str) -> None:
        self._meter = meter
        self._component = component

    def __enter__(self) -> None:
        self._started = time.perf_counter()

    def __exit__(self, *error: object) -> None:
        self._meter.add(UsageRecord(self._component, latency_seconds=time.perf_counter() - self._started))


def content_key(example: Any) -> dict[str, str]:
    """The input identity of an example that the pipeline, or a mapper, sees whole."""
    return {"example": keyed(example, 0).key}


def _usage_records(returned: Any) -> list[UsageRecord]:
    records = list(returned) if isinstance(returned, Iterable) else [returned]
    if not all(isinstance(record, UsageRecord) for record in records):
        raise TypeError("usage_mapper must return only UsageRecord values")
    return records
