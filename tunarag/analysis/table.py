"""A study's samples as arrays, in an order that does not depend on when each finished."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunarag.analysis.intervals import Floats
from tunarag.domain import ValueStatus
from tunarag.evaluation.objective import USAGE_METRICS
from tunarag.storage.results import SampleColumns
from tunarag.storage.rows import packed_value

Indexes = NDArray[np.intp]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class SampleTable:
    """Finished samples, sorted by trial and then example. A cell is all repeats of one such pair."""

    example_ids: Sequence[str]
    example: Indexes
    """For each cell, an index into `example_ids`."""
    cells: dict[int, slice]
    """By the trial's sequence."""
    cell: Indexes
    """For each sample."""
    values: dict[str, Floats]
    """For each sample, by metric. NaN is unavailable."""
    digest: NDArray[np.int64]
    """For each cell, a hash of one of its outputs, or 0."""
    reported: dict[str, ValueStatus]
    """The metrics that evaluators gave."""
    unpriced: frozenset[int]
    """The trials that paid an unknown amount for a sample."""
    errors: Counter[str]

    def by_cell(self, values: Floats) -> Floats:
        """Averages the repeats that have a value."""
        if len(self.cell) == len(self.example):
            return values
        order = np.argsort(values)  # so that the sum does not depend on which repeat came first
        known = order[~np.isnan(values[order])]
        sums = np.bincount(self.cell[known], values[known], len(self.example))
        counts = np.bincount(self.cell[known], minlength=len(self.example))
        means: Floats = np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
        return means

    def column(self, metric: str) -> Floats:
        return self.values[metric] if metric in self.values else np.full(len(self.cell), np.nan)

    def is_unit(self, metric: str) -> bool:
        """Whether this is a score between 0 and 1, to judge by every value of it."""
        values = self.column(metric)
        return metric not in USAGE_METRICS and not ((values < 0) | (values > 1)).any()


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        self[key] = number = len(self)
        return number


def read_table(batches: Iterable[SampleColumns]) -> SampleTable:
    examples = _Numbering()
    reported: dict[str, ValueStatus] = {}
    errors: Counter[str] = Counter()
    unpriced: set[int] = set()
    parts: dict[str, list[Any]] = defaultdict(list)
    scores: list[dict[str, Floats]] = []
    for batch in batches:
        trial, failed = np.array(batch.trial), np.array(batch.failed, dtype=bool)
        cost, seconds, tokens = np.array((batch.cost, batch.latency_seconds, batch.tokens), dtype=float)
        paid = ~np.array(batch.reused, dtype=bool) & ~(failed & np.isnan(tokens))
        unpriced.update(trial[paid & np.isnan(cost)].tolist())
        errors.update(filter(None, batch.error))
        scored, found = _scores(batch.metrics, reported)
        scores.append(found)
        identities = zip(batch.example_id, batch.example_key, strict=True)
        parts["trial"].append(trial)
        parts["example"].append(np.fromiter(map(examples.__getitem__, identities), np.intp))
        parts["finished"].append(failed | scored)
        parts["digest"].append(np.array([hash(digest) if digest else 0 for digest in batch.output_digest]))
        for name, column in zip(USAGE_METRICS, (cost, seconds * 1000, tokens), strict=True):
            parts[name].append(np.where(failed, np.nan, column))

    def joined(name: str) -> Any:
        return np.concatenate(parts[name]) if parts[name] else np.zeros(0, np.intp)

    identities_in_order = sorted(examples)
    place = np.argsort(np.array([examples[identity] for identity in identities_in_order], dtype=np.intp))
    width = max(len(examples), 1)
    pair = joined("trial") * width + place[joined("example")]
    finished = np.flatnonzero(joined("finished"))
    order = finished[np.argsort(pair[finished])]
    pairs, starts, cell = np.unique(pair[order], return_index=True, return_inverse=True)
    trials, firsts, counts = np.unique(pairs // width, return_index=True, return_counts=True)
    values = {name: joined(name)[order].astype(float) for name in USAGE_METRICS}
    for name in sorted(reported):
        columns = zip(scores, parts["trial"], strict=True)
        filled = [found[name] if name in found else np.full(len(rows), np.nan) for found, rows in columns]
        values[name] = np.concatenate(filled)[order]
    return SampleTable(
        example_ids=[example_id for example_id, _ in identities_in_order],
        example=pairs % width,
        cells={
            trial: slice(first, first + count)
            for trial, first, count in zip(trials.tolist(), firsts.tolist(), counts.tolist(), strict=True)
        },
        cell=cell,
        values=values,
        digest=np.maximum.reduceat(joined("digest")[order], starts),
        reported=reported,
        unpriced=frozenset(unpriced),
        errors=errors,
    )


def _scores(texts: Sequence[str | None], reported: dict[str, ValueStatus]) -> tuple[Flags, dict[str, Floats]]:
    """Which samples are scored, and their values. Notes each metric in `reported`."""
    distinct = _Numbering({None: 0})
    index = np.fromiter(map(distinct.__getitem__, texts), np.intp)
    packed = json.loads("[" + ",".join(text or "{}" for text in distinct) + "]")
    found = {}
    for name in set().union(*packed):
        entries = [scores.get(name) for scores in packed]
        reported.setdefault(name, ValueStatus.EXACT)
        if list in set(map(type, entries)):
            if any(type(entry) is list and entry[1] == ValueStatus.ESTIMATED for entry in entries):
                reported[name] = ValueStatus.ESTIMATED
            entries = [packed_value(entry) for entry in entries]
        found[name] = np.array(entries, dtype=float)[index]
    return index > 0, found
