"""Token counts on one footing, and their price."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from seatrial.model.spans import NO_USAGE, Usage

if TYPE_CHECKING:
    from seatrial.model.settings import Price

Prices = Mapping[str, "Price"]


def _count(value: Any) -> int | None:
    try:
        number = int(float(value))
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number < 2**40 else None


def count_tokens(inputs: Any, outputs: Any, cache_read: Any, cache_write: Any, *, includes_cached: bool) -> Usage:
    """Several SDKs leave zeros out, so one cache count implies the other. With neither, both are unknown."""
    uncached, output, read, written = _count(inputs), _count(outputs), _count(cache_read), _count(cache_write)
    if uncached is None and output is None:
        return NO_USAGE
    if read is None and written is None:
        return Usage(uncached, None, None, output, upper_bound=True)
    cached = (read or 0) + (written or 0)
    # An input count below the cached tokens cannot include them, whatever its convention says.
    if includes_cached and uncached is not None and uncached >= cached:
        uncached -= cached
    return Usage(uncached, read or 0, written or 0, output)


def priced(usage: Usage, model: str | None, provider: str | None, when: float, prices: Prices) -> Usage:
    """One call's usage with its cost, or marked as unpriced. `when` is in seconds since the epoch."""
    cost = None
    if model and usage.input_tokens is not None and usage.output_tokens is not None:
        own = _own_price(model, prices)
        cost = _cost_at(own, usage) if own else _list_cost(usage, model, provider, when)
    if cost is None:
        return replace(usage, unpriced_calls=1, upper_bound=False)
    return replace(usage, cost_usd=cost)


def _own_price(model: str, prices: Prices) -> "Price | None":
    """A price for `gpt-4o` also covers the dated `gpt-4o-2024-08-06`, but not `gpt-4o-mini`."""
    undated = model
    while undated not in prices and undated.rpartition("-")[2].isdigit() and len(undated.rpartition("-")[2]) > 1:
        undated = undated.rpartition("-")[0]
    return prices.get(undated)


def _cost_at(price: "Price", usage: Usage) -> float:
    rates = (price.input, price.cache_read, price.cache_write, price.output)
    pairs = zip(usage.counts, rates, strict=True)
    return sum((count or 0) * (price.input if rate is None else rate) for count, rate in pairs) / 1e6


def _list_cost(usage: Usage, model: str, provider: str | None, when: float) -> float | None:
    import genai_prices  # Its table takes half a second to load, which a run without model calls is spared.

    uncached, read, written, output = (count or 0 for count in usage.counts)
    tokens = genai_prices.Usage(
        input_tokens=uncached + read + written, cache_read_tokens=read, cache_write_tokens=written, output_tokens=output
    )
    moment = datetime.fromtimestamp(when, UTC)
    # Instrumentors name the SDK as the provider, so another maker's model may be behind it.
    for provider_id in dict.fromkeys((provider, None)):
        try:
            price = genai_prices.calc_price(tokens, model, provider_id=provider_id, genai_request_timestamp=moment)
        except (LookupError, ValueError):
            continue
        return float(price.total_price)
    return None
