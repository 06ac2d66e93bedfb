"""Writes studies straight into a store, the way the engine and the service do."""

import math

from tunarag import Candidate, MetricValue, Objective, ObjectiveTerm, SQLiteStore, TrialStatus, UsageRecord
from tunarag.analysis.loading import load_result
from tunarag.datasets.keyed import keyed
from tunarag.storage.changes import Changes
from tunarag.storage.details import StudyDetails
from tunarag.storage.rows import Role, Sample, new_sample_id
from tunarag.storage.studies import create_study

FAILED = "failed"
UNSCORED = "unscored"


class StoredStudy:
    """A score is a number, NaN, a mapping of metrics, FAILED or UNSCORED."""

    def __init__(self, *terms, limits=None, store=None, **details):
        objective = Objective(terms or (ObjectiveTerm("quality"),), limits=limits or {})
        self.store = store or SQLiteStore()
        self.id = self.store.database.write(
            lambda c: create_study(c, "study", "hash", StudyDetails(objective, 0, **details))
        )
        self.trials = []

    def trial(self, scores=(), parameters=None, *, searched=True, sample=None, **columns):
        changes = Changes(self.id)
        candidate = Candidate(parameters or {"n": len(self.trials)})
        trial_id = changes.add_trial(
            len(self.trials), candidate, status=TrialStatus.RUNNING, searched=searched
        )
        if columns:
            changes.update_trial(trial_id, **columns)
        self.store.database.write(changes.commit)
        self.trials.append(trial_id)
        self.add(trial_id, scores.items() if isinstance(scores, dict) else enumerate(scores), **sample or {})
        return trial_id

    def add(self, trial_id, scores, *, output=None, question="question", **fields):
        changes = Changes(self.id)
        for number, score in scores:
            example = keyed({"id": f"q{number}", "query": f"{question} {number}"}, 0)
            sample = Sample(new_sample_id(), trial_id, example.id, example.key, **fields)
            if score is FAILED:
                sample.failed, sample.error = True, "adapter failed: ValueError"
            elif score is not UNSCORED:
                values = score if isinstance(score, dict) else {"quality": score}
                sample.metrics = tuple(
                    MetricValue(name, None if math.isnan(value) else float(value))
                    for name, value in values.items()
                )
                sample.output_digest = output(number) if output else sample.id
            changes.add_sample(sample, example, None)
            if not sample.reused:
                record = UsageRecord("pipeline", sample.input_tokens, sample.output_tokens, sample.cost, 0.1)
                changes.add_usage([record], Role.PIPELINE, trial_id)
        self.store.database.write(changes.commit)

    def spend(self, role, trial_id, *records):
        changes = Changes(self.id)
        changes.add_usage(records, role, trial_id)
        self.store.database.write(changes.commit)

    def result(self, **options):
        return load_result(self.store.database, self.id, **options)

    def order(self):
        return [trial.sequence for trial in self.result().ranked_trials]
