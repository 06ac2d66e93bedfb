"""Runs one config on a batch of examples."""

import asyncio
import copy
import time

from pydantic_core import to_json

from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.jobs import Job, Output, Ran
from tunarag.storage.requests import Claim, Claimed, hand_over
from tunarag.storage.rows import new_sample_id
from tunarag.storage.served import stored_for_request
from tunarag_service.serving.batch import Slot, outcome, slot_for
from tunarag_service.serving.journals import INSTANT_SECONDS, Outbox
from tunarag_service.serving.lanes import Turn, in_lanes
from tunarag_service.serving.ledger import Work
from tunarag_service.serving.lookahead import Early, Lookahead, Walk
from tunarag_service.serving.messages import (
    MAX_PARALLELISM,
    MAX_WAIT_MS,
    BatchOptions,
    ExecuteRequest,
)
from tunarag_service.serving.refusals import CapReached
from tunarag_service.serving.results import (
    Item,
)
from tunarag_service.serving.served import CountingTrial, Served

_NO_OPTIONS = BatchOptions()


class Execute(Work):
    endpoint = "execute"

    def __init__(self, served: Served, request: ExecuteRequest, size: int, lookahead: Lookahead | None):
        self._request = request
        self._config = served.config(request.config)
        self._options = options = request.batch_options or _NO_OPTIONS
        self._timeout = min(options.timeout_per_item_ms, MAX_WAIT_MS) / 1000 or None
        self._lookahead = lookahead
        self._walk: Walk | None = None
        self._slots: list[Slot] = []
        self._trials: dict[str, CountingTrial] = {}
        self._halt: str | None = None
        self._capped: CapReached | None = None
        self._calls, self._scorings = Turn(served.call_slots), Turn(served.scoring_slots)
        examples = [(item.example_id, item.data) for item in request.examples]
        payload = request.config, examples, options.parallelism, options.fail_fast, self._timeout
        super().__init__(served, request.request_id, payload, len(examples), size)

    async def bid(self) -> Claim:
        self._slots = slots = [slot_for(self.served, *pair) for pair in enumerate(self._request.examples)]
        self._halt = self._capped = self._walk = None
        benchmarks = dict.fromkeys(slot.benchmark for slot in slots)
        studies = {benchmark: await self.served.study_of(benchmark) for benchmark in benchmarks}
        for slot in slots:
            slot.study_id = studies[slot.benchmark]
        needed, known = {slot.study_id for slot in slots if slot.example}, self._config.trials
        self._trials = {study_id: copy.copy(known[study_id]) for study_id in needed & known.keys()}
        execution_id = new_sample_id()
        claim = Claim(
            self.key,
            self.payload_hash,
            list(studies.values()),
            execution_id,
            self._request.session_id,
            dict.fromkeys(needed - known.keys(), self._config.candidate),
        )
        if self._find_walk() and await self._collect_early():
            response = self._response(execution_id)
            claim.answer = lambda session_id: to_json({**response, "session_id": session_id})
            claim.handed_over = [slot.ran.sample.id for slot in slots if slot.ran]
        return claim

    def answered_at_once(self) -> None:
        for slot in self._slots:
            self._use_early(slot)
        self._look_ahead()

    def withdraw(self) -> None:
        for slot in self._slots:
            if slot.early and self._walk:
                self._walk.waiting.setdefault(slot.example_id, slot.early)

    async def perform(self, outbox: Outbox, claimed: Claimed) -> bytes:
        for study_id, trial_id in claimed.trial_ids.items():
            trial = self._config.trials[study_id] = CountingTrial(trial_id, self._config.candidate)
            self._trials[study_id] = copy.copy(trial)
        if not claimed.new:
            await self._recover()
        if self._walk or self._find_walk():
            self._look_ahead()
        lanes = min(self._options.parallelism, MAX_PARALLELISM)
        await in_lanes(lanes, self._slots, lambda slot: self._fill(outbox, slot), outbox)
        if self._capped and not any(slot.ran for slot in self._slots):
            raise self._capped
        return to_json({**self._response(claimed.execution_id), "session_id": claimed.session_id})

    async def _recover(self) -> None:
        """Takes up what an earlier holder stored, unless the pipeline or the example has changed since."""
        for found in await self.served.database.aread(lambda c: stored_for_request(c, self.key)):
            sample = found.sample
            slot = self._slots[sample.position or 0]
            trial = self._trials.get(slot.study_id)
            if (
                trial
                and slot.example
                and (sample.trial_id, sample.example_key) == (trial.id, slot.example.key)
            ):
                slot.ran, slot.scored = Ran.of(found), None

    async def _fill(self, outbox: Outbox, slot: Slot) -> bool:
        paid = False
        try:
            if slot.example and (slot.ran or not self._halt):
                paid = await self._run(outbox, slot, slot.example)
            elif slot.example:
                slot.error = self._halt
        except CapReached as refusal:
            self._capped, slot.error = refusal, refusal.message
        failed = slot.error or (slot.ran and slot.ran.sample.failed) or (slot.scored and slot.scored.failure)
        if failed and self._options.fail_fast:
            self._halt = "not run: fail_fast stopped the batch"
        return paid

    async def _run(self, outbox: Outbox, slot: Slot, example: KeyedExample) -> bool:
        served, trial, paid = self.served, self._trials[slot.study_id], False
        if slot.early and not slot.ran:
            await _collect(slot, slot.early)
        if slot.early and slot.ran and slot.ran.sample.request_key != self.key:
            changes = outbox.changes()
            hand_over(changes, slot.ran.sample.id, self.key, slot.position)
            outbox.commit(changes, more_follows=True)
            self._use_early(slot)
        if slot.ran is None:
            slot.early = None
            job = Job(
                trial, example, request_key=self.key, position=slot.position, timeout_seconds=self._timeout
            )
            slot.ran = await served.run(outbox, self._calls, slot.study_id, job)
            paid = _was_paid_for(slot.ran)
        ran = slot.ran
        # An output that cannot be stored can only be scored now.
        if not (ran.sample.failed or slot.scored) and (served.tunable.combined or ran.output.body is None):
            started = time.perf_counter()
            slot.scored = await served.score(
                outbox, self._scorings, slot.study_id, ran.output, example, trial
            )
            paid = paid or slot.scored.cost != 0 or time.perf_counter() - started > INSTANT_SECONDS
        ran.output = Output(ran.output.id, ran.output.body)  # a batch need not hold each output twice
        return paid

    def _find_walk(self) -> bool:
        """Sets aside the samples that were run ahead for this batch."""
        if not self._lookahead or len(self._trials) != 1 or not all(slot.is_local for slot in self._slots):
            return False
        (trial,) = self._trials.values()
        self._walk = walk = self._lookahead.walk_of(trial, self._timeout)
        if walk is None:
            return False
        for slot in self._slots:
            slot.early = walk.waiting.pop(slot.example_id, None)
        return True

    async def _collect_early(self) -> bool:
        """Whether the whole response was run ahead."""
        if not all(slot.early for slot in self._slots):
            return False
        for slot in self._slots:
            if slot.early:
                await _collect(slot, slot.early)
        combined = self.served.tunable.combined
        return all(slot.ran and (slot.scored or slot.ran.failure or not combined) for slot in self._slots)

    def _use_early(self, slot: Slot) -> None:
        slot.early = None
        self.served.observer.handed_over(self.served.tunable.id)

    def _look_ahead(self) -> None:
        if self._lookahead and self._walk:
            ((study_id, trial),) = self._trials.items()
            ids = [slot.example_id for slot in self._slots]
            self._lookahead.advance(self._walk, trial, study_id, ids)

    def _response(self, execution_id: str | None) -> Item:
        retries = sum(trial.retries for trial in self._trials.values())
        ids = {"request_id": self._request.request_id, "execution_id": execution_id}
        return ids | outcome(self.served, self._slots, retries)


async def _collect(slot: Slot, early: Early) -> None:
    slot.ran, slot.scored = await asyncio.shield(early) or (None, None)


def _was_paid_for(ran: Ran) -> bool:
    sample = ran.sample
    slow = (sample.latency_seconds or 0) > INSTANT_SECONDS
    return not sample.reused and bool(slow or sample.cost or ran.unpriced)
