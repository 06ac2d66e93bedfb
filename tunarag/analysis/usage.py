"""What a study spent: totals, and the records behind them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np

from tunarag.domain import UsageRecord, ValueStatus
from tunarag.storage.results import UsageTotal
from tunarag.storage.rows import Role

_PACKED = np.dtype([("id", "i8"), ("label", "i4"), ("amounts", "f8", 4)])


@dataclass(frozen=True, slots=True)
class UsageSummary:
    """Sums of the amounts that are known. Only `cost` says whether they are all there is."""

    input_tokens: int
    output_tokens: int
    exact_cost: float
    estimated_cost: float
    latency_seconds: float
    status: ValueStatus
    cost: float | None = field(default=None, kw_only=True)
    """All that was spent, in dollars, or `None` if any part of it is unknown."""


def summarize(totals: Sequence[UsageTotal], *, unpriced: bool | None = None) -> UsageSummary:
    """`unpriced` is what samples say of the pipeline's cost, where there are any."""
    exact = math.fsum(total.cost for total in totals if total.status == ValueStatus.EXACT)
    estimated = math.fsum(total.cost for total in totals if total.status != ValueStatus.EXACT)
    pipeline = [total for total in totals if total.role == Role.PIPELINE]
    if unpriced is None:
        unpriced = bool(pipeline) and (
            any(t.unpriced for t in pipeline) or not any(t.priced for t in pipeline)
        )
    unknown = (unpriced and pipeline) or any(t.unpriced for t in totals if t.role != Role.PIPELINE)
    all_exact = all(total.status == ValueStatus.EXACT for total in totals)
    status = ValueStatus.EXACT if all_exact else ValueStatus.ESTIMATED
    if not totals or (unknown and any(total.unpriced for total in totals)):
        status = ValueStatus.UNAVAILABLE  # a model was called, and the sums lack its cost
    return UsageSummary(
        sum(int(total.input_tokens) for total in totals),
        sum(int(total.output_tokens) for total in totals),
        exact,
        estimated,
        math.fsum(total.latency_seconds for total in totals),
        status,
        cost=None if unknown else exact + estimated,
    )


def summarize_roles(totals: Sequence[UsageTotal], *, unpriced: bool | None) -> dict[str, UsageSummary]:
    by_role = {role.value: [total for total in totals if total.role == role] for role in Role}
    return {role: summarize(found, unpriced=unpriced) for role, found in by_role.items() if found}


def summarize_records(records: Iterable[UsageRecord]) -> UsageSummary:
    totals = [
        UsageTotal(
            None,
            Role.PIPELINE,
            record.status,
            1,
            record.input_tokens or 0,
            record.output_tokens or 0,
            record.cost or 0.0,
            record.latency_seconds or 0.0,
            priced=record.cost is not None,
            unpriced=record.cost is None and record.input_tokens is not None,
            last_id=0,
        )
        for record in records
    ]
    return summarize(totals)


class PackedUsage:
    """The usage records of every trial, at about 50 bytes each."""

    def __init__(self, batches: Iterable[Sequence[Sequence[Any]]]) -> None:
        labels: dict[tuple[Any, ...], int] = {}
        parts = [np.empty(0, _PACKED)]
        for ids, trial_ids, components, *amounts, statuses, versions in batches:
            part = np.empty(len(ids), _PACKED)
            named = zip(trial_ids, components, statuses, versions, strict=True)
            part["label"] = [labels.setdefault(label, len(labels)) for label in named]
            part["id"], part["amounts"] = ids, np.array(amounts, dtype=float).T
            parts.append(part)
        self._labels = list(labels)
        self._rows = np.concatenate(parts)
        numbers: dict[str, int] = {}
        owners = np.array([numbers.setdefault(label[0], len(numbers)) for label in labels], dtype=np.int32)
        owner = owners[self._rows["label"]]
        order = np.lexsort((self._rows["id"], owner))
        groups = np.split(order, np.cumsum(np.bincount(owner)))
        self._places = defaultdict(lambda: order[:0], zip(numbers, groups, strict=False))

    def records(self, trial_id: str, part: slice = slice(None)) -> Iterator[UsageRecord]:
        for place in self._places[trial_id][part]:
            _, label, amounts = self._rows[place].item()
            _, component, status, version = self._labels[label]
            # A record turns NaN into None, and token counts into integers.
            yield UsageRecord(
                component, *amounts.tolist(), status=ValueStatus(status), pricing_version=version
            )  # type: ignore[misc]


class UsageRecords(Sequence[UsageRecord]):
    """Reads like a tuple of one trial's records, but makes each only when it is asked for."""

    def __init__(self, source: Callable[[], PackedUsage], trial_id: str, count: int) -> None:
        self._source = source
        self._trial_id = trial_id
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[UsageRecord]:
        return self._source().records(self._trial_id)

    @overload
    def __getitem__(self, index: int) -> UsageRecord: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[UsageRecord, ...]: ...
    def __getitem__(self, index: int | slice) -> UsageRecord | tuple[UsageRecord, ...]:
        if isinstance(index, slice):
            return tuple(self._source().records(self._trial_id, index))
        place = range(self._count)[index]
        return self[place : place + 1][0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | UsageRecords) and tuple(self) == tuple(other)

    def __add__(self, other: Iterable[UsageRecord]) -> tuple[UsageRecord, ...]:
        return (*self, *other)

    def __radd__(self, other: Iterable[UsageRecord]) -> tuple[UsageRecord, ...]:
        return (*other, *self)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)

    def __repr__(self) -> str:
        return f"<{self._count} usage records>"
