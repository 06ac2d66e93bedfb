"""Gives a new study the samples of another, as far as they still hold."""

from functools import partial

from sqlalchemy import Connection

from tunarag.engine.recovery import live_candidate
from tunarag.engine.study import Study
from tunarag.execution.jobs import Job, Trial
from tunarag.execution.runner import Runner
from tunarag.execution.scorer import Scorer
from tunarag.search.space import SearchSpace
from tunarag.storage.leases import chunks
from tunarag.storage.rows import Sample
from tunarag.storage.samples import load_samples, trial_samples
from tunarag.storage.studies import row_of, trial_rows
from tunarag.storage.tables import studies

_COPIED_AT_ONCE = 500


async def inherit(study: Study, parent_id: str, runner: Runner, scorer: Scorer) -> None:
    """A sample holds if it gave an output, and the pipeline, the candidate and the input are the same."""
    read, strategy = study.database.aread, study.setup.strategy
    if not await read(partial(_same_pipeline, first=study.study_id, second=parent_id)):
        return
    space = getattr(strategy, "space", None)
    examples = {example.id: example for example in study.examples}
    sequence = 0
    for row in await read(partial(trial_rows, study_id=parent_id)):
        candidate = live_candidate(strategy, row)
        if candidate is None or (isinstance(space, SearchSpace) and not space.allows(candidate.parameters)):
            continue
        trial = Trial("", candidate)
        jobs = {}
        for sample in await read(partial(_outputs, trial_id=row.id)):
            if example := examples.get(sample.example_id):
                job = Job(trial, example)
                if sample.example_key == example.key or sample.reuse_key == runner.reuse_key(parent_id, job):
                    jobs[sample.id] = job
        if not jobs:
            continue
        changes = study.changes()
        trial.id = changes.add_trial(sequence, candidate)
        study.commit(changes)
        for ids in chunks(jobs, _COPIED_AT_ONCE):
            for found in filter(None, await read(partial(load_samples, sample_ids=ids))):
                job = jobs[found.sample.id]
                runner.adopt(study, job, found, scorer.keys(study.study_id, job.example))
            await study.flush()
        sequence += 1
        if sequence == study.budget.max_trials:
            return


def _same_pipeline(connection: Connection, first: str, second: str) -> bool:
    ours, theirs = (row_of(connection, studies, study_id).details for study_id in (first, second))
    return bool(theirs and theirs["parts"]["adapter"] == ours["parts"]["adapter"])


def _outputs(connection: Connection, trial_id: str) -> list[Sample]:
    """One for each example, as a served trial can have repeats."""
    usable = (s for s in trial_samples(connection, trial_id) if not (s.failed or s.held_out))
    return list({sample.example_id: sample for sample in usable}.values())
