"""What a call costs, from genai-prices' offline table."""

import re
from functools import cache
from operator import mul

from ..core.call import Reply
from .providers import Route

LONG_REPLY_TOKENS = 16_384  # what we allow for a reply, reasoning included, where the request states no cap
_NO_REASONING = re.compile(r"(?:^|[/:])(?:gpt-[34]|chatgpt-4|claude-3)")
_TIER_STEP = 1000  # a price can change with the input's length, but only at a multiple of this
_FINE_TUNED = re.compile(r"ft:([^:]+)|(.+?)\.ft-")  # as OpenAI and Azure name one, around its base model
# What a fine-tuned model costs, as a multiple of its base model's price.
_FINE_TUNING_FACTORS = {r"gpt-4(?:o|\.1)(?:-\d|$)": 1.5, r"o4-mini": 4 / 1.1}
_USUAL_FINE_TUNING_FACTOR = 2.0


def may_reason(route: Route) -> bool:
    """Whether the model may bill for more than the text that it shows."""
    return not _NO_REASONING.search(route.model)


def cost_of(reply: Reply, route: Route, *, batch: bool) -> float | None:
    """In US dollars: as the reply states it, or else from the table. None where the price or usage is not known."""
    if reply.cost_usd is not None:
        return reply.cost_usd
    if reply.input_tokens is None or reply.output_tokens is None:
        return None
    cached = {"read": reply.cache_read_tokens, "written": reply.cache_write_tokens}
    return price(route, reply.input_tokens, reply.output_tokens, batch=batch, **cached)


def price(
    route: Route, input_tokens: int, output_tokens: int, *, read: int = 0, written: int = 0, batch: bool = False
) -> float | None:
    """In US dollars, or None where the model has no known price. `read` and `written` are cached input."""
    if not route.provider.priced_as or read + written > input_tokens:
        return None
    top = max(1, -(-input_tokens // _TIER_STEP)) * _TIER_STEP
    rates = _rates(route.provider.priced_as, route.model, top, batch)
    return sum(map(mul, rates, (1, input_tokens, output_tokens, read, written))) or None


@cache
def _rates(provider: str, model: str, top: int, batch: bool) -> tuple[float, ...]:
    """The price of a call, then of each kind of token, for inputs just under `top`; empty if unknown.

    Asking the library about every call would take a seventh of a fast run.
    """
    from genai_prices import Usage, calc_price

    if tuned := _FINE_TUNED.match(model):
        base = tuned[1] or tuned[2]
        factors = (factor for name, factor in _FINE_TUNING_FACTORS.items() if re.match(name, base))
        factor = next(factors, _USUAL_FINE_TUNING_FACTOR)
        return tuple(rate * factor for rate in _rates(provider, base, top, batch))

    context = {"processing": "batch"} if batch else None
    changes: tuple[dict[str, int], ...] = (
        {},
        {"input_tokens": top - 1},
        {"output_tokens": 1},
        {"cache_read_tokens": 1},
        {"cache_write_tokens": 1},
    )
    usages = [Usage(**{"input_tokens": top, "output_tokens": 0, **change}) for change in changes]
    try:
        whole, less, *more = (
            calc_price(u, model, provider_id=provider, price_context=context).total_price for u in usages
        )
    except LookupError:
        return ()
    per_input = whole - less
    return tuple(map(float, (whole - top * per_input, per_input, *(cost - whole for cost in more))))
