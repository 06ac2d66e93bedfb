"""Where a pipeline runs: the runner's one seam, and its form for this process."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tunarag.domain import Candidate, UsageRecord
from tunarag.execution.calls import Outcome, metered
from tunarag.failures import Failure
from tunarag.integrations.adapter import Adapter
from tunarag.metering import Meter
from tunarag.storage.rows import Role
from tunarag.threads import in_thread

MAX_PIPELINES = 32
_FAILED_BUILD_SECONDS = 10.0


@dataclass(slots=True)
class Call:
    candidate: Candidate
    candidate_hash: str
    example: Any
    timeout_seconds: float | None
    """For the pipeline. It starts once the pipeline is built."""
    build_timeout_seconds: float | None


@dataclass(frozen=True, slots=True)
class Extra:
    """Spend beside a call's outcome: a factory's, or that of a model call which outlived its sample."""

    role: Role
    records: Sequence[UsageRecord]
    build_seconds: float = 0.0


class Executor(Protocol):
    async def execute(self, call: Call, report: Callable[[Extra], None]) -> Outcome:
        """Makes one attempt. A failure is returned, never raised. Any thread may `report`, at any time."""


class LocalExecutor:
    """Builds each candidate once, off the loop, and keeps the pipelines that were used last."""

    def __init__(self, adapter: Adapter, max_pipelines: int = MAX_PIPELINES) -> None:
        self._adapter = adapter
        self._max_pipelines = max_pipelines
        self._builds: OrderedDict[str, asyncio.Task[Outcome]] = OrderedDict()

    async def execute(self, call: Call, report: Callable[[Extra], None]) -> Outcome:
        adapter = self._adapter
        if adapter.has_factory:
            built = await self._pipeline(call, report)
            if built.failure:
                return Outcome(failure=built.failure, spend=Meter("factory").spend(adapter.free))
            pipeline = built.value
        else:
            pipeline = adapter.build(call.candidate)
        return await metered(
            lambda: adapter.invoke(pipeline, call.candidate, call.example),
            Meter(adapter.framework, adapter.prices),
            stage="adapter",
            free=adapter.free,
            seconds=call.timeout_seconds,
            late=lambda record: report(Extra(Role.PIPELINE, (record,))),
            parameters=call.candidate.parameters,
        )

    async def _pipeline(self, call: Call, report: Callable[[Extra], None]) -> Outcome:
        build = self._builds.get(call.candidate_hash)
        if build is None or build.cancelled():
            build = self._builds[call.candidate_hash] = asyncio.create_task(self._build(call, report))
        self._builds.move_to_end(call.candidate_hash)
        if not build.done():
            # A build that takes too long goes on, so that the retry waits for it and does not start another.
            await asyncio.wait([build], timeout=call.build_timeout_seconds)
        if not build.done():
            late = TimeoutError(
                f"the factory took over {call.build_timeout_seconds} s (trial_timeout_seconds)"
            )
            return Outcome(failure=Failure.of(late, "trial"))
        return build.result()

    async def _build(self, call: Call, report: Callable[[Extra], None]) -> Outcome:
        started = time.perf_counter()
        built = await metered(
            lambda: in_thread(self._adapter.build, call.candidate),
            Meter("factory", self._adapter.prices),
            stage="adapter",
            free=True,
            seconds=None,
            late=lambda record: report(Extra(Role.FACTORY, (record,))),
            parameters=call.candidate.parameters,
        )
        report(Extra(Role.FACTORY, built.spend.records, time.perf_counter() - started))
        if built.failure and built.failure.retryable:
            del self._builds[call.candidate_hash]
        elif built.failure:  # kept a while, so that the candidate's other samples do not each try again
            asyncio.get_running_loop().call_later(
                _FAILED_BUILD_SECONDS, self._builds.pop, call.candidate_hash, None
            )
        finished = [key for key, build in self._builds.items() if build.done()]
        for key in finished[: max(len(finished) + 1 - self._max_pipelines, 0)]:
            del self._builds[key]
        return built
