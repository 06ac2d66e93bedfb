"""Runs single samples, in any order, and stores each as it finishes."""

import asyncio
import dataclasses
import hashlib
from collections.abc import Collection

from tunarag.datasets.example import EvaluationExample
from tunarag.datasets.keyed import KeyedExample
from tunarag.execution.executor import Call, Executor, Extra, LocalExecutor
from tunarag.execution.jobs import Job, Output, Ran
from tunarag.execution.journal import Journal
from tunarag.execution.retries import Retrier, Sleeper
from tunarag.execution.reuse import Reuse, UnreadableEntry
from tunarag.execution.scorer import Scorer
from tunarag.fingerprints import Fingerprint
from tunarag.integrations.adapter import Adapter
from tunarag.outputs import encode_output, output_digest
from tunarag.retry import RetryPolicy
from tunarag.serialization import canonical_json
from tunarag.storage.rows import Role, Sample, StoredSample, new_sample_id
from tunarag.storage.samples import load_samples

_INPUTS_KEPT = 10_000


class Runner:
    """The samples of one adapter, on one event loop, with at most `slots` pipeline calls in flight."""

    def __init__(
        self,
        adapter: Adapter,
        fingerprint: Fingerprint,
        *,
        slots: int,
        policy: RetryPolicy,
        executor: Executor | None = None,
        reuse: Reuse | None = None,
        sleeper: Sleeper = asyncio.sleep,
    ) -> None:
        self._adapter = adapter
        self._fingerprint = fingerprint
        self._policy = policy
        self._executor = executor or LocalExecutor(adapter)
        self._reuse = reuse
        self._inputs: dict[str, bytes] = {}
        self._retrier = Retrier(Role.PIPELINE, policy, slots, sleeper)

    @property
    def reuses(self) -> bool:
        return self._reuse is not None

    async def reuse(self, journal: Journal, job: Job, score_keys: Collection[str] = ()) -> Ran | None:
        """A copy of a sample paid for earlier. It lacks an output only if it has all these scores."""
        if self._reuse is None:
            return None
        key = self.reuse_key(journal.study_id, job)
        try:
            found = await self._reuse.find(key)
        except UnreadableEntry as error:
            _report(journal, job, "trial.cache_decode_failed", error.__cause__)
            return None
        except Exception as error:
            _report(journal, job, "trial.cache_read_failed", error)
            return None
        return None if found is None else self.adopt(journal, job, found, score_keys)

    def adopt(
        self, journal: Journal, job: Job, found: StoredSample, score_keys: Collection[str]
    ) -> Ran | None:
        """Files another study's sample under this job. None if it can no longer be scored."""
        output = Output(new_sample_id(), found.body, dict(found.scores))
        if not _can_be_scored(output, score_keys):
            return None
        sample = dataclasses.replace(
            self._sample(journal, job, output.id),
            reused=True,
            latency_seconds=found.sample.latency_seconds,
            cost=found.sample.cost,
            input_tokens=found.sample.input_tokens,
            output_tokens=found.sample.output_tokens,
            output_digest=found.sample.output_digest,
        )
        changes = journal.changes()
        changes.add_sample(sample, job.example, output.body)
        for key, metrics in output.scores.items():
            changes.add_score(sample.id, key, metrics)
        return Ran(sample, output, stored=journal.commit(changes, more_follows=job.scored_next))

    async def call(self, journal: Journal, job: Job) -> Ran:
        """Pays for the sample, and returns with its write under way."""
        trial = job.trial
        sample = self._sample(journal, job, "")
        ran = Ran(sample, Output(""))

        def report(extra: Extra) -> None:
            if extra.role is Role.FACTORY:
                ran.build_seconds += extra.build_seconds
                ran.build_cost += sum(record.cost or 0.0 for record in extra.records)
            journal.commit_usage(extra.records, extra.role, trial.id, trial.attempt_id)

        call = Call(
            trial.candidate,
            trial.candidate_hash,
            job.example.example,
            job.timeout_seconds or self._policy.sample_timeout_seconds,
            self._policy.trial_timeout_seconds,
        )
        outcome = await self._retrier.run(lambda: self._executor.execute(call, report), journal, trial)
        spend = outcome.spend
        sample.id = ran.output.id = new_sample_id()
        sample.cost, sample.latency_seconds = spend.cost, spend.latency_seconds
        sample.input_tokens, sample.output_tokens = spend.input_tokens, spend.output_tokens
        ran.unpriced, ran.failure = spend.unpriced, outcome.failure
        if outcome.failure:
            sample.failed, sample.error = True, outcome.failure.summary
        else:
            ran.output.value = outcome.value
            ran.output.body = encode_output(outcome.value, trial.secrets)
            sample.output_digest = None if ran.output.body is None else output_digest(ran.output.body)
        changes = journal.changes()
        changes.add_sample(sample, job.example, ran.output.body, outcome.failure)
        journal.add_usage(changes, spend.records, Role.PIPELINE, trial.id, trial.attempt_id)
        ran.stored = journal.commit(changes, more_follows=job.scored_next and not sample.failed)
        return ran

    async def score(self, journal: Journal, job: Job, ran: Ran, scorer: Scorer) -> Ran:
        """Gives a sample its default scores, and returns once the sample and they are on disk."""
        sample, fresh = ran.sample, False
        if not sample.failed:
            scored = await scorer.score(journal, ran.output, job.example, job.trial)
            sample.metrics, fresh = scored.metrics, scored.fresh
            ran.unpriced += scored.unpriced
            ran.stored = scored.stored
            if scored.failure:
                ran.failure, sample.error = scored.failure, scored.failure.summary
        if ran.stored:
            await ran.stored
        if journal.error:
            raise journal.error
        if self._reuse and sample.reuse_key and not sample.failed and (fresh or not sample.reused):
            try:
                await self._reuse.keep(sample.reuse_key, ran)
            except Exception as error:
                _report(journal, job, "trial.cache_write_failed", error)
        return ran

    def _sample(self, journal: Journal, job: Job, sample_id: str) -> Sample:
        return Sample(
            sample_id,
            job.trial.id,
            job.example.id,
            job.example.key,
            job.held_out,
            reuse_key=self.reuse_key(journal.study_id, job),
            request_key=job.request_key,
            position=job.position,
        )

    def reuse_key(self, study_id: str, job: Job) -> str:
        """All that the output depends on. That includes the study, unless the pipeline is vouched for."""
        scope = self._fingerprint.scope(study_id)
        given = self._inputs.get(job.example.key) or self._input_of(job.example)
        start = f"{self._fingerprint.digest}/{scope}/{job.trial.candidate_hash}/"
        return hashlib.sha256(start.encode() + given).hexdigest()

    def _input_of(self, example: KeyedExample) -> bytes:
        given = canonical_json(self._adapter.input_identity(example.example))
        if not isinstance(example.example, EvaluationExample):
            given += example.key.encode()  # only this tells two opaque examples apart
        if len(self._inputs) >= _INPUTS_KEPT:
            self._inputs.clear()
        digest = self._inputs[example.key] = hashlib.sha256(given).digest()
        return digest


async def reload(journal: Journal, sample_id: str, score_keys: Collection[str]) -> Ran | None:
    """A sample of this study that has run. None if it is gone, or can no longer be scored."""
    found = await journal.database.aread_together(load_samples, sample_id)
    ran = Ran.of(found) if found else None
    return ran if ran and _can_be_scored(ran.output, score_keys) else None


def _can_be_scored(output: Output, score_keys: Collection[str]) -> bool:
    if score_keys and all(key in output.scores for key in score_keys):
        return True
    try:
        output.load()
    except ValueError:
        return False
    return True


def _report(journal: Journal, job: Job, event_type: str, cause: BaseException | None) -> None:
    if event_type not in job.trial.reported:
        job.trial.reported.add(event_type)
        changes = journal.changes()
        changes.event(event_type, {"cause": type(cause).__name__, "trial_id": job.trial.id})
        journal.commit(changes)
