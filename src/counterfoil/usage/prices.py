"""List prices, from the table that comes with `genai-prices`. Nothing is fetched."""

import re
from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from genai_prices.data import providers
from genai_prices.data_snapshot import DataSnapshot
from genai_prices.types import ModelInfo, TieredPrices

from counterfoil.usage.requests import Request
from counterfoil.values import moment


class Price(NamedTuple):
    """A request's dollars, and what it paid for one token of input."""

    dollars: float
    cached: float
    fresh: float  # on average, whether or not it was written to the cache


FREE = Price(0.0, 0.0, 0.0)


@cache
def _table() -> DataSnapshot:
    """Our own, since the application around us may have the library's updater on."""
    return DataSnapshot(providers=providers, from_auto_update=False)


@lru_cache(256)
def _model(name: str) -> ModelInfo | None:
    """Routers and frameworks put the provider first, as in `openrouter/openai/gpt-5` or `openai:gpt-5`."""
    parts = re.fullmatch(r"([\w-]+)[/:](.+)", name)
    ways = [(None, name), ("aws", name)] if not parts else [(parts[1], parts[2]), (None, name)]
    for provider, model in ways:
        with suppress(LookupError):
            return _table().find_provider_model(model, None, provider, None)[1]
    return _model(parts[2]) if parts else None


def price_of(request: Request) -> Price | None:
    """As of the request's own time. The library's own sum takes many times as long, and gives no rates."""
    if not (request.model and (model := _model(request.model[:200]))):
        return None
    prices, tokens = model.get_prices(moment(request.at_ms), dict(request.variant)), request.tokens
    if prices.input_mtok is None:
        return None

    def rate(name: str, otherwise: float = 0.0, per: float = 1e6) -> float:
        price = vars(prices).get(name)
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in price.tiers[::-1] if tokens.input > tier.start), price.base)
        return otherwise if price is None else float(price) / per

    plain = rate("input_mtok")
    cached, written = rate("cache_read_mtok", plain), rate("cache_write_mtok", plain)
    for_fresh = (
        tokens.plain * plain
        + (tokens.written - tokens.written_for_an_hour) * rate("cache_write_5m_mtok", written)
        + tokens.written_for_an_hour * rate("cache_write_1h_mtok", written)
    )
    fees = rate("requests_kcount", per=1e3) + tokens.web_searches * rate("web_searches_kcount", per=1e3)
    dollars = for_fresh + tokens.read * cached + tokens.output * rate("output_mtok") + fees
    fresh_tokens = tokens.plain + tokens.written
    return Price(dollars, cached, for_fresh / fresh_tokens if fresh_tokens else plain)
