"""Queries on samples, their outputs and their scores."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, bindparam, func, select

from tunarag.failures import Failure
from tunarag.storage.leases import chunks
from tunarag.storage.rows import Metrics, Sample, StoredSample, unpack
from tunarag.storage.studies import AnyRow
from tunarag.storage.tables import outputs, samples, scores, trials

_FIELDS = [field.name for field in dataclasses.fields(Sample)]
_select_samples = select(*(samples.c[name] for name in _FIELDS))
# Built once: building a statement takes longer than running it on a few rows.
_with_outputs = (
    _select_samples.add_columns(outputs.c.body)
    .join(outputs)
    .where(samples.c.id.in_(bindparam("ids", expanding=True)))
)
_good_scores = (
    select(scores.c.subject, scores.c.key, scores.c.metrics)
    .where(scores.c.metrics.is_not(None), scores.c.subject.in_(bindparam("ids", expanding=True)))
    .order_by(scores.c.id)
)


def trial_samples(connection: Connection, trial_id: str) -> Iterator[Sample]:
    return map(_sample, connection.execute(_select_samples.where(samples.c.trial_id == trial_id)))


def study_samples(connection: Connection, study_id: str) -> Iterator[Sample]:
    """Oldest first."""
    query = _select_samples.join(trials).where(trials.c.study_id == study_id).order_by(samples.c.id)
    return map(_sample, connection.execute(query))


def request_samples(connection: Connection, request_key: str) -> list[Sample]:
    query = _select_samples.where(samples.c.request_key == request_key)
    return [_sample(row) for row in connection.execute(query)]


def load_samples(connection: Connection, sample_ids: list[str]) -> list[StoredSample | None]:
    known = load_scores(connection, sample_ids)
    found = {
        row.id: StoredSample(_sample(row), row.body, known[row.id])
        for ids in chunks(sample_ids)
        for row in connection.execute(_with_outputs, {"ids": ids})
    }
    return [found.get(sample_id) for sample_id in sample_ids]


def load_scores(connection: Connection, subjects: Iterable[str]) -> dict[str, dict[str, Metrics]]:
    """The scorings that succeeded, by subject and then by key. Any other subject gives an empty dict."""
    known: dict[str, dict[str, Metrics]] = defaultdict(dict)
    for some in chunks(subjects):
        for subject, key, packed in connection.execute(_good_scores, {"ids": some}):
            known[subject].setdefault(key, unpack(packed))
    return known


def find_reusable(connection: Connection, reuse_keys: list[str]) -> list[StoredSample | None]:
    """The latest sample that gave an output under each key."""
    latest = select(samples.c.reuse_key, func.max(samples.c.id)).where(~samples.c.failed)
    ids: dict[str, str] = {}
    for keys in chunks(reuse_keys):
        rows = connection.execute(latest.where(samples.c.reuse_key.in_(keys)).group_by(samples.c.reuse_key))
        ids.update((key, sample_id) for key, sample_id in rows)
    loaded = dict(zip(ids, load_samples(connection, list(ids.values())), strict=True))
    return [loaded.get(key) for key in reuse_keys]


def trial_failures(connection: Connection, trial_id: str) -> dict[str, Failure]:
    """By example id, the latest failure of each sample that has an error."""
    wrong = select(samples.c.example_id).where(samples.c.trial_id == trial_id, samples.c.error.is_not(None))
    ran = wrong.add_columns(outputs.c.failure).join(outputs).order_by(samples.c.id)
    scored = wrong.add_columns(scores.c.failure).join(scores, scores.c.subject == samples.c.id)
    rows = [*connection.execute(ran), *connection.execute(scored.order_by(scores.c.id))]
    return {example_id: Failure(**failure) for example_id, failure in rows if failure}


def _sample(row: AnyRow) -> Sample:
    sample = Sample(*row[: len(_FIELDS)])
    if row.metrics is not None:
        sample.metrics = unpack(row.metrics)
    return sample
