"""Scores stored or inline outputs against local or inline targets."""

import time
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.jobs import Output, Trial
from tunarag.search.parameters import choice_key
from tunarag.storage.requests import Claim, Claimed
from tunarag.storage.rows import Sample, StoredSample
from tunarag.storage.served import Found, Named, example_contents, look_up
from tunarag_service.serving import inline
from tunarag_service.serving.journals import INSTANT_SECONDS, Outbox
from tunarag_service.serving.labels import label
from tunarag_service.serving.lanes import Turn, in_lanes
from tunarag_service.serving.ledger import Work, digest
from tunarag_service.serving.messages import EvaluateRequest, EvaluationItem
from tunarag_service.serving.refusals import CapReached, ItemError, invalid
from tunarag_service.serving.results import Item, aggregates, batch_error, scores_item, warn_of_gaps
from tunarag_service.serving.served import Served

_LANES = 32


@dataclass(slots=True)
class _Scoring:
    output: Output
    example: KeyedExample
    study_id: str
    sample: Sample | None = None
    trial: Trial | None = None
    ranks: bool = False
    result: Item = field(default_factory=dict)


class Evaluate(Work):
    endpoint = "evaluate"

    def __init__(self, served: Served, request: EvaluateRequest, size: int) -> None:
        self._request = request
        self._kwargs = _changed_kwargs(served, (request.config or {}) | (request.kwargs or {}))
        items = [(e.example_id, e.output_id, e.output, e.target_id, e.target) for e in request.evaluations]
        super().__init__(
            served, request.request_id, (request.execution_id, self._kwargs, items), len(items), size
        )

    async def bid(self) -> Claim:
        await self._plan()
        studies = [scoring.study_id for scoring in self._scorings] or [await self._first_study()]
        # The claim also finds out if a study that this process takes for current has been deleted.
        studies += filter(None, (benchmark.study_id for benchmark in self.served.catalog.benchmarks))
        claim = Claim(self.key, self.payload_hash, list(dict.fromkeys(studies)))
        if all(map(self._is_stored, self._scorings)):
            response = await self._respond(Outbox(self.served.database, None))
            claim.answer = lambda _: response
        return claim

    async def perform(self, outbox: Outbox, claimed: Claimed) -> bytes:
        if not claimed.new:  # the last holder may have stored more since the bid
            await self._plan()
        return await self._respond(outbox)

    async def _plan(self) -> None:
        request, served = self._request, self.served
        items = request.evaluations
        subjects = [
            None if item.output_id or item.output is None else digest([served.tunable.id, item.output])
            for item in items
        ]
        output_ids = [item.output_id for item in items if item.output_id]
        named = Named(request.execution_id, output_ids, list(filter(None, subjects)))
        self._found: Found = await served.database.aread_together(look_up, named)
        self._results: list[Item] = [{"example_id": item.example_id, "metrics": {}} for item in items]
        self._scorings: list[_Scoring] = []
        execution = self._found.executions.get(request.execution_id or "")
        if request.execution_id and (execution is None or execution.tunable_id != served.tunable.id):
            for result in self._results:
                result["error"] = "unknown execution_id for this tunable"
            return
        executed: dict[str, list[StoredSample]] = {}
        for found in self._found.samples.values() if execution and named.inline_subjects else ():
            if execution and found.sample.request_key == execution.request_key:
                executed.setdefault(found.sample.example_id, []).append(found)
        sources = [self._source(item, executed) for item in items]
        await self._load_examples(items, sources)
        for item, source, subject, result in zip(items, sources, subjects, self._results, strict=True):
            try:
                self._scorings.append(await self._scoring(item, source, subject))
                self._scorings[-1].result = result
            except ItemError as error:
                result["error"] = str(error)

    def _source(self, item: EvaluationItem, executed: dict[str, list[StoredSample]]) -> StoredSample | None:
        """The sample that an item names, or for an inline output the one that execute ran for its example."""
        local = self._local(item.example_id)
        own_id = local.id if local else item.example_id
        if not item.output_id:
            samples = executed.get(own_id, [])
            return next(
                (each for each in samples if _was_sent(each, item.output)), samples[0] if samples else None
            )
        found = self._found.samples.get(item.output_id)
        trial = self._found.trials.get(found.sample.trial_id) if found else None
        if not (found and trial and trial.tunable_id == self.served.tunable.id) or found.sample.held_out:
            return None
        return found if found.sample.example_id in (own_id, item.example_id) else None

    async def _load_examples(self, items: list[EvaluationItem], sources: list[StoredSample | None]) -> None:
        keys = [
            source.sample.example_key
            for item, source in zip(items, sources, strict=True)
            if source and not self._is_local(item, source.sample)
        ]
        self._contents = await self.served.database.aread(lambda c: example_contents(c, keys)) if keys else {}

    async def _scoring(
        self, item: EvaluationItem, source: StoredSample | None, subject: str | None
    ) -> _Scoring:
        if item.output_id and not source:
            raise ItemError("unknown output_id for this example and tunable")
        base = self._example(item, source.sample if source else None) if item.output_id or subject else None
        if base is None:
            raise ItemError("no output or output_id; the example probably failed in execute")
        example = self._with_target(item, base)
        if subject and not (source and _was_sent(source, item.output)):
            scores = self._found.inline_scores[subject]
            return _Scoring(Output(subject, None, scores, item.output), example, await self._first_study())
        assert source
        sample, trial = source.sample, self._found.trials[source.sample.trial_id]
        if sample.failed:
            raise ItemError(f"this sample has no output: {sample.error}")
        # A study is ranked by its own evaluators, which an older one no longer shares with this process.
        entry = self.served.catalog.entries.get(item.example_id)
        benchmark = entry.benchmark if entry else self.served.catalog.benchmarks[0]
        current = trial.study_id == await self.served.study_of(benchmark)
        ranks = current and not self._kwargs and example.key == sample.example_key
        output = Output(sample.id, source.body, source.scores)
        scoring = _Scoring(output, example, trial.study_id, sample, self.served.trial(trial), ranks)
        if self._has_scores(scoring):
            scoring.ranks = ranks and (sample.metrics is None or sample.error is not None)
        elif source.body is None:
            raise ItemError("this output was pruned or could not be stored, so it cannot be scored again")
        return scoring

    def _example(self, item: EvaluationItem, sample: Sample | None) -> KeyedExample:
        local, like = self._local(item.example_id), self.served.any_example
        if sample and not self._is_local(item, sample):
            content = self._contents.get(sample.example_key)
            return inline.example_restored(sample.example_id, sample.example_key, content, like)
        if local:
            return local
        if item.target is None:
            raise ItemError("unknown example_id; use the ids from /benchmarks, or send a target")
        return inline.example_for_target(item.example_id, item.target, like)

    def _with_target(self, item: EvaluationItem, base: KeyedExample) -> KeyedExample:
        if item.target_id is not None:
            if (other := self._local(item.target_id)) is None:
                raise ItemError("unknown target_id; it must be the id of a local example")
            return base if other is base else inline.with_target_of(base, other)
        return base if item.target is None else inline.with_target(base, item.target)

    def _local(self, example_id: str) -> KeyedExample | None:
        entry = self.served.catalog.entries.get(example_id)
        return entry.example if entry else None

    def _is_local(self, item: EvaluationItem, sample: Sample) -> bool:
        local = self._local(item.example_id)
        return local is not None and local.key == sample.example_key

    async def _first_study(self) -> str:
        return await self.served.study_of(self.served.catalog.benchmarks[0])

    def _has_scores(self, scoring: _Scoring) -> bool:
        keys = self.served.scorer.keys(scoring.study_id, scoring.example, self._kwargs)
        return all(key in scoring.output.scores for key in keys)

    def _is_stored(self, scoring: _Scoring) -> bool:
        return not scoring.ranks and self._has_scores(scoring)

    async def _respond(self, outbox: Outbox) -> bytes:
        served, results = self.served, self._results
        turn = Turn(served.scoring_slots)

        async def score(each: _Scoring) -> bool:
            started = time.perf_counter()
            try:
                scored = await served.score(
                    outbox,
                    turn,
                    each.study_id,
                    each.output,
                    each.example,
                    each.trial,
                    self._kwargs,
                    each.ranks,
                )
            except CapReached as refusal:
                each.result["error"] = refusal.message
                return False
            each.result |= scores_item(served.names, scored, each.sample)
            return scored.fresh and (scored.cost != 0 or time.perf_counter() - started > INSTANT_SECONDS)

        await in_lanes(_LANES, self._scorings, score, outbox)
        study_id = self._scorings[0].study_id if self._scorings else await self._first_study()
        warn_of_gaps(results, served.names.required, study_id)
        error = batch_error(results)
        nothing = all("error" in result and not result["metrics"] for result in results)
        return to_json(
            {
                "request_id": self._request.request_id,
                "execution_id": self._request.execution_id,
                "status": "failed" if nothing else "partial" if error else "completed",
                "results": results,
                "aggregate_metrics": aggregates(results),
                **error,
            }
        )


def _was_sent(found: StoredSample, output: Any) -> bool:
    """When execute sends an output, the SDK drops its id and sends the output back."""
    return found.body is not None and inline.sent_output(found.body) == output


def _changed_kwargs(served: Served, given: dict[str, Any]) -> dict[str, Any]:
    """Those that differ from their defaults, which the evaluators already hold."""
    declared = {kwarg.name: kwarg for kwarg in served.tunable.evaluation_kwargs}
    changed = {}
    for name, value in given.items():
        try:
            if name not in declared:
                raise ValueError(
                    f"{name!r:.80} is unknown; this tunable takes {', '.join(declared) or 'none'}"
                )
            kwarg = declared[name]
            labelled = (
                each for each in kwarg.choices or () if isinstance(value, str) and label(name, each) == value
            )
            value = kwarg.checked(next(labelled, value))
        except ValueError as error:
            raise invalid(f"invalid kwargs: {error}", "INVALID_EVALUATION_KWARGS") from None
        if choice_key(value) != choice_key(kwarg.default):
            changed[name] = value
    return changed
