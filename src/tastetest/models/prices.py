"""What a call costs, from genai-prices' offline table."""

from functools import lru_cache

from .routing import Route


def price(
    route: Route, input_tokens: int, output_tokens: int, *, read: int = 0, written: int = 0, batch: bool = False
) -> float | None:
    """In US dollars, or None where the model has no known price. `read` and `written` are cached input."""
    provider = route.provider.priced_as
    return _price(provider, route.model, input_tokens, output_tokens, read, written, batch) if provider else None


@lru_cache(maxsize=65_536)
def _price(
    provider: str, model: str, input_tokens: int, output_tokens: int, read: int, written: int, batch: bool
) -> float | None:
    from genai_prices import Usage, calc_price

    try:
        usage = Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=read or None,
            cache_write_tokens=written or None,
        )
        context = {"processing": "batch"} if batch else None
        return float(calc_price(usage, model, provider_id=provider, price_context=context).total_price) or None
    except (LookupError, ValueError, TypeError):  # an unknown model, or a usage that does not add up
        return None
