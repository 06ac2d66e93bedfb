"""What a model call costs: by the user's own prices, the provider's bill, or the genai-prices catalog."""

import re
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from tunarag.checks import require_nonnegative
from tunarag.domain import UsageRecord, ValueStatus
from tunarag.threads import POOL

_RELEASE_DATE = re.compile(r"[-@](\d{4}-\d{2}-\d{2}|\d{8})$")


@dataclass(frozen=True, slots=True)
class Price:
    """US dollars per million tokens. Without `cached_input`, cached tokens cost as much as other input."""

    input: float
    output: float
    cached_input: float | None = None

    def __post_init__(self) -> None:
        require_nonnegative("the input price", self.input)
        require_nonnegative("the output price", self.output)
        if self.cached_input is not None:
            require_nonnegative("the cached input price", self.cached_input)

    def cost(
        self, input_tokens: int | None, output_tokens: int | None, cached_tokens: int = 0
    ) -> float | None:
        """`cached_tokens` are part of `input_tokens`. An unknown count matters only if it is charged for."""
        if (input_tokens is None and self.input) or (output_tokens is None and self.output):
            return None
        cached = min(cached_tokens, input_tokens or 0)
        cached_price = self.input if self.cached_input is None else self.cached_input
        fresh = (input_tokens or 0) - cached
        return (fresh * self.input + cached * cached_price + (output_tokens or 0) * self.output) / 1e6


@dataclass(frozen=True, slots=True)
class ModelCall:
    """One finished call, as a framework reported it."""

    model: str
    input_tokens: int | None = None
    """Includes the tokens read from and written to the provider's cache."""
    output_tokens: int | None = None
    """Includes thinking."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    requested_model: str | None = None
    """The name in the user's code, of which `model` is often a dated release."""
    provider: str | None = None
    billed: float | None = None
    """The cost, where the provider states it."""


def checked_prices(prices: Mapping[str, Price] | None) -> dict[str, Price]:
    if prices is None:
        return {}
    if not isinstance(prices, Mapping) or not all(
        isinstance(name, str) and isinstance(price, Price) for name, price in prices.items()
    ):
        raise TypeError("prices must map model names to Price values, as in {'my-model': Price(2, 8)}")
    return dict(prices)


def own_price(call: ModelCall, prices: Mapping[str, Price]) -> Price | None:
    if not prices:
        return None
    return next((prices[name] for name in _names(call.model, call.requested_model) if name in prices), None)


def needs_catalog(call: ModelCall, prices: Mapping[str, Price]) -> bool:
    counted = call.input_tokens is not None and call.output_tokens is not None
    return counted and call.billed is None and own_price(call, prices) is None


def priced(call: ModelCall, component: str, prices: Mapping[str, Price]) -> UsageRecord:
    cost, status, source = call.billed, ValueStatus.EXACT, None
    if price := own_price(call, prices):
        cost, source = price.cost(call.input_tokens, call.output_tokens, call.cache_read_tokens), "own"
    elif needs_catalog(call, prices) and (cost := _list_cost(call)) is not None:
        status, source = ValueStatus.ESTIMATED, _catalog_version()
    if cost is None and call.input_tokens is None and call.output_tokens is None:
        status = ValueStatus.UNAVAILABLE
    return UsageRecord(component, call.input_tokens, call.output_tokens, cost, None, status, source)


@cache
def load_catalog() -> Future[str]:
    """Starts to load the bundled catalog on a thread: it takes long enough to stall an event loop."""
    return POOL.submit(_catalog_version)


@cache
def _catalog_version() -> str:
    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()
    return f"genai-prices {genai_prices.__version__}"


@lru_cache(maxsize=1024)
def _names(*models: str | None) -> tuple[str, ...]:
    """The names to look a model up by, most specific first."""
    given = [model for model in models if model]
    bare = [model.rpartition("/")[2] for model in given]
    return tuple(dict.fromkeys([*given, *bare, *(_RELEASE_DATE.sub("", model) for model in bare)]))


@lru_cache(maxsize=1024)
def _listing(model: str, requested: str | None, provider: str | None) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    for name in _names(model, requested):
        # A client's provider says little when it points at a compatible gateway, so try without it too.
        for provider_id in dict.fromkeys((provider, None)):
            try:
                return get_snapshot().find_provider_model(name, None, provider_id, None)
            except LookupError:
                continue
    return None


def _list_cost(call: ModelCall) -> float | None:
    from genai_prices import Usage

    listing = _listing(call.model, call.requested_model, call.provider)
    if listing is None:
        return None
    provider, model = listing
    try:
        usage = Usage(
            input_tokens=call.input_tokens,
            output_tokens=call.output_tokens,
            cache_read_tokens=call.cache_read_tokens or None,
            cache_write_tokens=call.cache_write_tokens or None,
        )
        return float(model.calc_price(usage, provider).total_price)
    except ValueError:  # the counts contradict each other
        return None
