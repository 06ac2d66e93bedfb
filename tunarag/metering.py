"""Collects what the code inside a `with` block spends on models."""

import asyncio
import importlib
import math
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from tunarag.domain import UsageRecord
from tunarag.errors import AdapterError
from tunarag.pricing import ModelCall, Price, load_catalog, needs_catalog, own_price, priced

_AMOUNTS = ("input_tokens", "output_tokens", "cost")
_current: ContextVar["Meter | None"] = ContextVar("tunarag_meter", default=None)


@dataclass(frozen=True, slots=True)
class Spend:
    """A meter's totals. A total is `None` if any part of it is unknown."""

    records: tuple[UsageRecord, ...] = ()
    cost: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_seconds: float | None = None
    calls: int = 0
    unpriced: tuple[str, ...] = ()
    """The models whose calls have no price or no token counts."""


_NOTHING = Spend((), 0.0, 0, 0)


class Meter:
    """Catches the model calls of its context, which tasks and copied contexts inherit. Thread-safe."""

    def __init__(self, component: str, prices: Mapping[str, Price] | None = None) -> None:
        self.component = component
        self.counts_calls = True
        self._prices = prices or {}
        self._lock = threading.Lock()
        self._calls: list[ModelCall] = []
        self._added: list[UsageRecord] = []
        self._stated: Sequence[UsageRecord] = ()
        self._blocked = False
        self._on_late: Callable[[UsageRecord], None] | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        self._stop_listening = langchain_usage().listen(self) if "langchain_core" in sys.modules else None
        return self

    def __exit__(self, *error: object) -> None:
        if self._stop_listening:
            self._stop_listening()
        _current.reset(self._token)

    @property
    def saw_tokens(self) -> bool:
        return any(call.input_tokens is not None for call in self._calls)

    def begin_call(self, model: str | None) -> None:
        """Raises if nobody waits for the answer any more. Otherwise gets ready to price the call."""
        if self._blocked:
            raise AdapterError("this attempt was given up, so it may call no more models", stage="adapter")
        if model and own_price(ModelCall(model), self._prices) is None:
            load_catalog()

    def add_call(self, call: ModelCall) -> None:
        if not self.counts_calls:
            return
        with self._lock:
            if self._on_late is None:
                self._calls.append(call)
                return
        self._on_late(priced(call, self.component, self._prices))

    def add(self, record: UsageRecord) -> None:
        """Adds usage that no framework reports, such as a reranker's fee."""
        record = self._with_own_price(record)
        with self._lock:
            if self._on_late is None:
                self._added.append(record)
                return
        if _is_spending(record):
            self._on_late(record)

    def state_total(self, records: Iterable[UsageRecord]) -> None:
        """The user's own account of the model calls. Each amount that it gives replaces the metered one."""
        self._stated = [self._with_own_price(record) for record in records]

    def abandon(self, on_late: Callable[[UsageRecord], None], *, block: bool = True) -> None:
        """Blocks further model calls. Those under way go to `on_late`, from any thread, and not to `spend`.

        Call it before `spend`, so that every call is reported exactly once. After work that succeeded, pass
        `block=False`: a worker task that it started keeps this context, and may serve later samples.
        """
        with self._lock:
            self._on_late, self._blocked = on_late, block

    async def aspend(self, free: bool = False) -> Spend:
        """`spend` for an event loop: it waits for the price catalog to load without blocking."""
        unpriced = self._calls and any(needs_catalog(call, self._prices) for call in self._calls)
        if unpriced and not load_catalog().done():
            await asyncio.shield(asyncio.wrap_future(load_catalog()))
        return self.spend(free)

    def spend(self, free: bool = False) -> Spend:
        """The totals so far. With nothing metered they are unknown, or zero if the work is `free`."""
        with self._lock:
            calls, added = self._calls[:], self._added[:]
        records = (*self._stated, *added)
        if free and not (calls or records):
            return _NOTHING
        if not (calls or any(map(_is_spending, records))):
            nothing = 0 if free else None
            return Spend(records, 0.0 if free else None, nothing, nothing, _longest(records))

        metered = [priced(call, self.component, self._prices) for call in calls]
        stated = [record for record in self._stated if _is_spending(record)]
        extra = [record for record in added if _is_spending(record)]
        given = [name for name in _AMOUNTS if _known(stated, name)]
        named = [(call.model, record) for call, record in zip(calls, metered, strict=True)]
        named = named or [(record.component, record) for record in stated]
        named = [] if "cost" in given else named
        named += [(record.component, record) for record in extra]
        unpriced = tuple(dict.fromkeys(name for name, record in named if record.cost is None))
        records = (*_without(metered, given), *self._stated, *added)

        def tokens(name: str) -> int | None:
            if name not in given and len(_known(metered, name)) < len(metered):
                return None
            counts = _known(records, name)
            return sum(counts) if counts else None

        return Spend(
            records=records,
            cost=None if unpriced else math.fsum(_known(records, "cost")),
            input_tokens=tokens("input_tokens"),
            output_tokens=tokens("output_tokens"),
            latency_seconds=_longest(records),
            calls=len(metered or stated) + len(extra),
            unpriced=unpriced,
        )

    def _with_own_price(self, record: UsageRecord) -> UsageRecord:
        price = self._prices.get(record.component)
        if price is None or record.cost is not None:
            return record
        cost = price.cost(record.input_tokens, record.output_tokens)
        return replace(record, cost=cost, pricing_version="own")


def current_meter() -> Meter | None:
    """The meter of the sample, scoring or suggestion that is running, or `None` outside one."""
    return _current.get()


@cache
def langchain_usage() -> Any:
    """The module that hooks into LangChain. It is slow to import, so adapters ask for it ahead of time."""
    return importlib.import_module("tunarag.integrations.langchain_usage")


def _is_spending(record: UsageRecord) -> bool:
    """False for a record that only times something."""
    return record.latency_seconds is None or _has_amount(record)


def _has_amount(record: UsageRecord) -> bool:
    return not (record.input_tokens is None and record.output_tokens is None and record.cost is None)


def _known(records: Iterable[UsageRecord], name: str) -> list[Any]:
    return [amount for record in records if (amount := getattr(record, name)) is not None]


def _longest(records: Iterable[UsageRecord]) -> float | None:
    # Not the sum: the time of the whole pipeline already holds the time of each part.
    return max(_known(records, "latency_seconds"), default=None)


def _without(records: list[UsageRecord], amounts: list[str]) -> list[UsageRecord]:
    if not amounts:
        return records
    blanks: dict[str, Any] = dict.fromkeys(amounts)
    rest = [replace(record, **blanks) for record in records]
    return list(filter(_has_amount, rest))
