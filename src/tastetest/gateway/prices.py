"""What a call costs, from what its reply says and genai-prices' offline table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from ..protocols.base import Charge
from .providers import Route

if TYPE_CHECKING:
    from genai_prices import Usage

LONG_REPLY_TOKENS = 16_384  # what we allow for a reply, reasoning included, where the request states no cap
_NO_REASONING = re.compile(r"(?:^|[/:])(?:gpt-[34]|chatgpt-4|claude-3)")
_PLAIN_UNITS = {"input_tokens", "output_tokens"}
_TIER_STEP = 1000  # a price can change with the input's length, but only at a multiple of this
_FINE_TUNED = re.compile(r"ft:([^:]+)|(.+?)\.ft-")  # as OpenAI and Azure name one, around its base model
# What a fine-tuned model costs, as a multiple of its base model's price.
_FINE_TUNING_FACTORS = {r"gpt-4(?:o|\.1)(?:-\d|$)": 1.5, r"o4-mini": 4 / 1.1}
_USUAL_FINE_TUNING_FACTOR = 2.0
_BATCH = (("processing", "batch"),)
_Context = tuple[tuple[str, str], ...]


def may_reason(route: Route) -> bool:
    """Whether the model may bill for more than the text that it shows."""
    return not _NO_REASONING.search(route.model)


def is_listed(route: Route) -> bool:
    """Whether the table has the model."""
    return _rates(route.provider.priced_as, route.model, _TIER_STEP, ()) is not None


def price(route: Route, input_tokens: int, output_tokens: int, *, batch: bool = False) -> float | None:
    """The listed price of so many plain tokens in US dollars, or None where there is none."""
    return _plain_price(route.provider.priced_as, route.model, input_tokens, output_tokens, _BATCH if batch else ())


def total_cost(
    charges: Sequence[Charge], route: Route, usage_format: tuple[str, str], *, batch: bool
) -> tuple[float | None, bool]:
    """What is known of a reply's bill in US dollars, and whether that is only a part of it."""
    costs = [_cost(charge, route, usage_format, batch=batch) for charge in charges]
    known = [cost for cost in costs if cost is not None]
    if not known:
        return None, False
    return sum(known), len(known) < len(costs)


def _cost(charge: Charge, route: Route, usage_format: tuple[str, str], *, batch: bool) -> float | None:
    provider, units = route.provider.priced_as, charge.units
    if not provider or not (units or charge.source):
        return None
    model = _billed_model(charge.model, route)
    context = _BATCH if batch else tuple(charge.context.items())
    if charge.source is None and not any(units.values()):
        return 0.0
    if charge.source is None and units.keys() == _PLAIN_UNITS:
        return _plain_price(provider, model, int(units["input_tokens"]), int(units["output_tokens"]), context)
    for usage in _usages(charge, usage_format):
        with suppress(ValueError):  # its details contradict each other, so they are left out
            return _listed_price(provider, model, usage, context) or None
    return None


def _billed_model(named: str, route: Route) -> str:
    """The model that the reply names. A proxy may give it a name of its own, so else the one that was asked."""
    if not named or named == route.model:
        return route.model
    is_known = _rates(route.provider.priced_as, named, _TIER_STEP, ()) is not None
    return named if is_known or route.provider.priced_as == "azure" else route.model  # a deployment can have any name


def _usages(charge: Charge, usage_format: tuple[str, str]) -> list["Usage"]:
    """All that genai-prices reads of the usage, with our own counts over it. Then those counts alone."""
    from genai_prices import Usage
    from genai_prices.data import providers

    usages = []
    if charge.source is not None:
        reader = next(provider for provider in providers if provider.id == usage_format[0])
        with suppress(ValueError):
            _, usage = reader.extract_usage(charge.source, api_flavor=usage_format[1])
            for unit, count in charge.units.items():
                setattr(usage, unit, count)
            usages.append(usage)
    if charge.units:
        usages.append(Usage(**charge.units))
    return usages


def _plain_price(provider: str, model: str, read: int, written: int, context: _Context) -> float | None:
    top = max(1, -(-read // _TIER_STEP)) * _TIER_STEP
    rates = _rates(provider, model, top, context)
    if rates is None:
        return None
    per_call, per_input, per_output = rates
    return (per_call + per_input * read + per_output * written) or None


@cache
def _rates(provider: str, model: str, top: int, context: _Context) -> tuple[float, float, float] | None:
    """The price of a call, an input token and an output token, for inputs just under `top`. None if not listed.

    Asking the library about every plain call would take a seventh of a fast run.
    """
    if not provider:
        return None
    from genai_prices import Usage

    def listed(read: int, written: int) -> float | None:
        return _listed_price(provider, model, Usage(input_tokens=read, output_tokens=written), context)

    whole, less, more = listed(top, 0), listed(top - _TIER_STEP + 1, 0), listed(top, _TIER_STEP)
    if whole is None or less is None or more is None:
        return None
    per_input = (whole - less) / (_TIER_STEP - 1)
    return round(whole - top * per_input, 12), per_input, (more - whole) / _TIER_STEP


def _listed_price(provider: str, model: str, usage: "Usage", context: _Context) -> float | None:
    from genai_prices import calc_price

    factor = 1.0
    if tuned := _FINE_TUNED.match(model):
        model, factor = tuned[1] or tuned[2], _USUAL_FINE_TUNING_FACTOR
        for base, own_factor in _FINE_TUNING_FACTORS.items():
            if re.match(base, model):
                factor = own_factor
    try:
        return factor * float(calc_price(usage, model, provider_id=provider, price_context=dict(context)).total_price)
    except LookupError:
        return None
