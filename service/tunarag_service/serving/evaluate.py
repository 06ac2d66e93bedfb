"""Scores stored or inline outputs against local or inline targets."""

import time
from typing import Any

from pydantic_core import to_json

from tunarag.search.parameters import choice_key
from tunarag.storage.requests import Claim, Claimed
from tunarag_service.serving.journals import INSTANT_SECONDS, Outbox
from tunarag_service.serving.labels import label
from tunarag_service.serving.lanes import Turn, in_lanes
from tunarag_service.serving.ledger import Work
from tunarag_service.serving.messages import EvaluateRequest
from tunarag_service.serving.refusals import CapReached, ItemError, invalid
from tunarag_service.serving.results import Item, aggregates, batch_error, scores_item, warn_of_gaps
from tunarag_service.serving.served import Scoring, Served
from tunarag_service.serving.subjects import Subject, find_subjects

_LANES = 32


class Evaluate(Work):
    endpoint = "evaluate"

    def __init__(self, served: Served, request: EvaluateRequest, size: int) -> None:
        self._request = request
        self._kwargs = _changed_kwargs(served, (request.config or {}) | (request.kwargs or {}))
        self._subjects: list[Subject | ItemError] = []
        self._scorings: dict[tuple[str, str], Scoring] = {}
        self._study_id = ""
        items = [(e.example_id, e.output_id, e.output, e.target_id, e.target) for e in request.evaluations]
        payload = request.execution_id, self._kwargs, items
        super().__init__(served, request.request_id, payload, len(items), size)

    async def bid(self) -> Claim:
        served, benchmarks = self.served, self.served.catalog.benchmarks
        self._subjects = await find_subjects(served, self._request)
        valid = [subject for subject in self._subjects if isinstance(subject, Subject)]
        for subject in valid:  # now, to learn of what others score while this request waits
            self._scoring(subject)
        studies = [subject.study_id for subject in valid] or [await served.study_of(benchmarks[0])]
        self._study_id = studies[0]
        # The claim also finds out if a study that this process takes for current has been deleted.
        studies += filter(None, (benchmark.study_id for benchmark in benchmarks))
        claim = Claim(self.key, self.payload_hash, list(dict.fromkeys(studies)))
        if all(self._has_scores(subject) and not self._sets_rank(subject) for subject in valid):
            response = await self._respond(Outbox(served.database, None))
            claim.answer = lambda _: response
        return claim

    async def perform(self, outbox: Outbox, claimed: Claimed) -> bytes:
        if not claimed.new:  # the last holder may have stored more since the bid
            self._subjects = await find_subjects(self.served, self._request)
        return await self._respond(outbox)

    def _scoring(self, subject: Subject) -> Scoring:
        key = subject.output.id, subject.example.key
        if key not in self._scorings:
            self._scorings[key] = self.served.scorings.setdefault(key, Scoring())
        return self._scorings[key]

    def _has_scores(self, subject: Subject) -> bool:
        keys = self.served.scorer.keys(subject.study_id, subject.example, self._kwargs)
        return all(key in subject.output.scores for key in keys)

    def _sets_rank(self, subject: Subject) -> bool:
        sample = subject.sample
        unranked = sample is not None and (sample.metrics is None or sample.error is not None)
        return unranked and subject.is_default and not self._kwargs

    async def _respond(self, outbox: Outbox) -> bytes:
        turn = Turn(self.served.scoring_slots)
        results: list[Item] = [{"example_id": e.example_id, "metrics": {}} for e in self._request.evaluations]

        async def fill(position: int) -> bool:
            try:
                return await self._score(outbox, turn, self._subjects[position], results[position])
            except (ItemError, CapReached) as error:
                results[position]["error"] = str(error)
                return False

        await in_lanes(_LANES, range(len(results)), fill, outbox)
        warn_of_gaps(results, self.served.names.required, self._study_id)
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

    async def _score(self, outbox: Outbox, turn: Turn, subject: Subject | ItemError, result: Item) -> bool:
        """Says whether it paid."""
        if isinstance(subject, ItemError):
            result["error"] = str(subject)
            return False
        if subject.sample and subject.output.body is None and not self._has_scores(subject):
            raise ItemError("this output could not be stored, so it cannot be scored again")
        scoring = self._scoring(subject)
        async with scoring.lock:
            subject.output.scores.update(scoring.scores)
            started = time.perf_counter()
            scored = await self.served.score(
                outbox,
                turn,
                subject.study_id,
                subject.output,
                subject.example,
                subject.trial,
                self._kwargs,
                self._sets_rank(subject),
            )
            scoring.scores.update(subject.output.scores)
        result |= scores_item(self.served.names, scored, subject.sample)
        return scored.fresh and (scored.cost != 0 or time.perf_counter() - started > INSTANT_SECONDS)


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
