"""Runs a config's next examples while its caller is still busy with the last one."""

import asyncio
import contextlib
import contextvars
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tunarag.errors import StoreError
from tunarag.execution.jobs import Job, Ran, Scored, Trial
from tunarag.storage.served import AHEAD, unused_ahead
from tunarag_service.serving.journals import Outbox
from tunarag_service.serving.lanes import Turn
from tunarag_service.serving.refusals import Refusal
from tunarag_service.serving.served import Served

_WALKS_KEPT = 1024

Early = asyncio.Task[tuple[Ran, Scored | None] | None]
"""A sample that is on disk when this is done. None if it was refused."""


class _Order:
    def __init__(self, ids: list[str]) -> None:
        self.ids = ids
        self.places = {example_id: place for place, example_id in enumerate(ids)}

    def has_in_a_row(self, run: Sequence[str]) -> bool:
        start = self.places.get(run[0])
        return start is not None and self.ids[start : start + len(run)] == run

    def following(self, run: Sequence[str], count: int) -> list[str]:
        start = self.places[run[-1]] + 1
        return self.ids[start : start + count]


def _fitting(orders: list[_Order], run: Sequence[str]) -> list[_Order]:
    return [order for order in orders if order.has_in_a_row(run)]


@dataclass(slots=True)
class Walk:
    """One trial's way through a benchmark, with one per-item time-out."""

    timeout_seconds: float | None
    turn: Turn
    last_id: str | None = None
    orders: list[_Order] = field(default_factory=list)
    """Those that fit the requests so far."""
    waiting: dict[str, Early] = field(default_factory=dict)
    wasted_before: asyncio.Future[tuple[int, float]] | None = None
    """What other processes ran ahead in vain, which counts against the same bound."""


class Lookahead:
    """At most `depth` samples of a trial are ever run and not asked for."""

    def __init__(self, served: Served, depth: int) -> None:
        self.tasks: set[Early] = set()
        self._served = served
        self._depth = depth
        self._walks: OrderedDict[str, Walk] = OrderedDict()
        # Callers walk in the order of the listing, which is sorted, or in that of their own copy of the file.
        self._orders = [
            _Order(ids)
            for benchmark in served.catalog.benchmarks
            for ids in (sorted(benchmark.ids), benchmark.ids)
        ]

    def walk_of(self, trial: Trial, timeout_seconds: float | None) -> Walk | None:
        walk = self._walks.get(trial.id)
        if walk is None:
            walk = self._walks[trial.id] = Walk(timeout_seconds, Turn(self._served.call_slots))
            if len(self._walks) > _WALKS_KEPT:
                self._walks.popitem(last=False)
        self._walks.move_to_end(trial.id)
        return walk if walk.timeout_seconds == timeout_seconds else None

    def advance(self, walk: Walk, trial: Trial, study_id: str, ids: list[str]) -> None:
        """These were just asked for. It is a walk once they follow on from the request before."""
        previous, walk.last_id = walk.last_id, ids[-1]
        if walk.wasted_before is None:
            reading = self._served.database.aread(lambda connection: unused_ahead(connection, trial.id))
            walk.wasted_before = asyncio.ensure_future(reading)
        if previous is None or not walk.wasted_before.done():
            return
        if walk.wasted_before.exception():
            walk.wasted_before = None
            return
        depth = self._depth - walk.wasted_before.result()[0]
        run = [previous, *ids]
        walk.orders = _fitting(walk.orders, run) or _fitting(self._orders, run)
        # While several orders fit, only what they agree on: a wrong guess would use up the bound.
        for guesses in zip(*(order.following(run, max(depth, 0)) for order in walk.orders), strict=False):
            if len(set(guesses)) > 1 or len(walk.waiting) >= depth:
                return
            if guesses[0] not in walk.waiting:
                self._start(walk, trial, study_id, guesses[0])

    def _start(self, walk: Walk, trial: Trial, study_id: str, example_id: str) -> None:
        entry = self._served.catalog.entries[example_id]
        if entry.benchmark.study_id != study_id:
            return
        job = Job(trial, entry.example, request_key=AHEAD, timeout_seconds=walk.timeout_seconds)
        # In a context of its own: it is no part of the request that set it off.
        task = asyncio.create_task(self._run(walk.turn, study_id, job), context=contextvars.Context())
        walk.waiting[example_id] = task
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _run(self, turn: Turn, study_id: str, job: Job) -> tuple[Ran, Scored | None] | None:
        served, scored = self._served, None
        outbox = Outbox(served.database, None)
        try:
            ran = await served.run(outbox, turn, study_id, job)
            served.observer.ran_ahead(served.tunable.id)
            if not ran.failure:
                with contextlib.suppress(Refusal):
                    scoring = Turn(served.scoring_slots)
                    scored = await served.score(outbox, scoring, study_id, ran.output, job.example, job.trial)
            await outbox.flush()
        except (Refusal, StoreError):
            return None
        return ran, scored
